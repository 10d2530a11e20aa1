load_from:
  - python_module:
      module_name: lakehouse_orchestration.definitions
      attribute: defs
      location_name: lakehouse
      working_directory: .
