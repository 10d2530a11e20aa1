package lakehouse;

import io.debezium.config.CommonConnectorConfig;
import io.debezium.pipeline.ChangeEventSourceCoordinator;
import io.debezium.pipeline.EventDispatcher;
import io.debezium.pipeline.signal.SignalPayload;
import io.debezium.pipeline.signal.actions.SignalAction;
import io.debezium.pipeline.signal.actions.SignalActionProvider;
import io.debezium.pipeline.signal.actions.snapshotting.ExecuteSnapshot;
import io.debezium.pipeline.source.snapshot.incremental.IncrementalSnapshotChangeEventSource;
import java.lang.reflect.InvocationHandler;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.util.Collections;
import java.util.Map;
import java.util.Optional;

/**
 * Debezium 3.6 reads the first chunk of an incremental snapshot on the thread that polls Kafka for signals, while
 * the streaming thread uses the same state with no lock. Under live writes, the snapshot is then abandoned or loses
 * rows. This adds a kind of signal that does the same as `execute-snapshot`, and makes the two threads take turns.
 */
public class SnapshotSignals implements SignalActionProvider {
    public Map createActions(
            EventDispatcher dispatcher, ChangeEventSourceCoordinator coordinator, CommonConnectorConfig config) {
        return Collections.singletonMap("execute-snapshot-with-lock", new WithLock(dispatcher, coordinator));
    }

    static class WithLock implements SignalAction {
        private final EventDispatcher dispatcher;
        private final SignalAction original;

        WithLock(EventDispatcher dispatcher, ChangeEventSourceCoordinator coordinator) {
            this.dispatcher = dispatcher;
            this.original = new ExecuteSnapshot(dispatcher, coordinator);
        }

        public boolean arrived(SignalPayload signal) throws InterruptedException {
            Object source = dispatcher.getIncrementalSnapshotChangeEventSource();
            if (source != null && !Proxy.isProxyClass(source.getClass())) {
                Class kind = IncrementalSnapshotChangeEventSource.class;
                Object locked = Proxy.newProxyInstance(kind.getClassLoader(), new Class[] {kind}, new Locked(source));
                dispatcher.setIncrementalSnapshotChangeEventSource(Optional.of(locked));
                // The streaming thread may still be in a call that began without the lock.
                Thread.sleep(200);
            }
            return original.arrived(signal);
        }
    }

    static class Locked implements InvocationHandler {
        private final Object source;

        Locked(Object source) {
            this.source = source;
        }

        public synchronized Object invoke(Object proxy, Method method, Object[] arguments) throws Throwable {
            try {
                return method.invoke(source, arguments);
            } catch (InvocationTargetException failure) {
                throw failure.getCause();
            }
        }
    }
}
