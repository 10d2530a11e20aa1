{# Macros that every model of a lakehouse project can call. #}
