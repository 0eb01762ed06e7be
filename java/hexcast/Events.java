package hexcast;

import java.util.Iterator;
import java.util.NoSuchElementException;

/** The JSON of each of a request's events, as it comes. Close it to stop the request; any thread may do that. */
public final class Events implements Iterator<String>, Iterable<String>, AutoCloseable {
  private static final int PATIENCE_MS = 100;

  private final Model model;
  private final long stream;
  private volatile boolean closed;
  private String next;

  Events(Model model, long stream) {
    this.model = model;
    this.stream = stream;
  }

  @Override
  public boolean hasNext() {
    try {
      while (next == null && !closed) {
        if (Thread.currentThread().isInterrupted()) {
          throw new HexcastException(HexcastException.Status.CANCELLED, "the thread was interrupted", "ask again", "");
        }
        model.call(this::fetch);
      }
    } catch (HexcastException failure) {
      if (!closed) throw failure;
    } finally {
      if (next == null) close();
    }
    return next != null;
  }

  @Override
  public String next() {
    if (!hasNext()) throw new NoSuchElementException();
    String event = next;
    next = null;
    return event;
  }

  @Override
  public Iterator<String> iterator() {
    return this;
  }

  @Override
  public synchronized void close() {
    if (closed) return;
    closed = true;
    Call.end(stream);
  }

  private void fetch(Call call) {
    if (call.next(stream, PATIENCE_MS) || call.failed()) return;
    if (call.values.isEmpty()) close();
    else next = (String) call.values.get(0);
  }
}
