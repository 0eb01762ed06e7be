package hexcast;

/** A failure: what went wrong, and what to do about it. */
public final class HexcastException extends RuntimeException {
  private static final long serialVersionUID = 1L;

  /** The statuses of hexcast.h, in their order. */
  public enum Status {
    FAILED,
    /** A closed model is one too. */
    BAD_ARGUMENT,
    /** Another call is in progress, on another thread or around this callback. */
    BUSY,
    NO_MEMORY,
    /** The prompt does not fit the context. */
    TOO_LONG,
    /** A request, by cancel(), close() or an interrupt of its thread. */
    CANCELLED;

    int code() {
      return ordinal() + 1;
    }

    static Status of(int code) {
      return code <= values().length ? values()[code - 1] : FAILED;
    }
  }

  public final Status status;
  /** In words. It has this name because every Throwable has a getCause(). */
  public final String reason;
  public final String remedy;
  /** A request's error as its route would send it, and otherwise empty. */
  public final String json;

  HexcastException(Status status, String reason, String remedy, String json) {
    super(reason + "\n  remedy: " + remedy);
    this.status = status;
    this.reason = reason;
    this.remedy = remedy;
    this.json = json;
  }

  static HexcastException badArgument(String reason, String remedy) {
    return new HexcastException(Status.BAD_ARGUMENT, reason, remedy, "");
  }
}
