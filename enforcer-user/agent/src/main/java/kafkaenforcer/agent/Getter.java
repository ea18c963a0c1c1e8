package kafkaenforcer.agent;

import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.MethodType;
import java.util.List;

/** An accessor that several of Kafka's classes share, or whose type differs between releases. */
final class Getter extends ClassValue<MethodHandle> {
  private static final MethodType UNTYPED = MethodType.genericMethodType(1);

  private final boolean isRequired;
  private final List<String> names;

  private Getter(boolean isRequired, String... names) {
    this.isRequired = isRequired;
    this.names = List.of(names);
  }

  /** Throws a {@link LinkageError} for a class that lacks it. */
  static Getter required(String name) {
    return new Getter(true, name);
  }

  /** The first of these that a class has. It gives null for a class that has none. */
  static Getter optional(String... names) {
    return new Getter(false, names);
  }

  @Override
  protected MethodHandle computeValue(Class<?> type) {
    for (String name : names) {
      try {
        return MethodHandles.publicLookup().unreflect(type.getMethod(name)).asType(UNTYPED);
      } catch (ReflectiveOperationException e) {
        if (isRequired) {
          throw new NoSuchMethodError(type.getName() + "." + name);
        }
      }
    }
    return MethodHandles.empty(UNTYPED);
  }

  Object of(Object owner) {
    try {
      return owner == null ? null : (Object) get(owner.getClass()).invokeExact(owner);
    } catch (RuntimeException | Error e) {
      throw e;
    } catch (Throwable e) {
      throw new IllegalStateException(e);
    }
  }

  Iterable<?> items(Object owner) {
    return of(owner) instanceof Iterable<?> items ? items : List.of();
  }
}
