package kafkaenforcer.agent;

import java.util.List;
import org.objectweb.asm.ClassReader;
import org.objectweb.asm.ClassVisitor;
import org.objectweb.asm.ClassWriter;
import org.objectweb.asm.MethodVisitor;
import org.objectweb.asm.Opcodes;

/** Adds the calls of {@link Hooks} to three of Kafka's methods. None adds a branch or a local. */
final class Weaver extends ClassVisitor {
  static final String CONTEXT = "org/apache/kafka/common/requests/RequestContext";
  private static final String CHANNEL = "org/apache/kafka/common/network/KafkaChannel";
  static final List<String> CLASSES = List.of(CONTEXT, CHANNEL);

  private static final String PARSE =
      "parseRequest(Ljava/nio/ByteBuffer;)Lorg/apache/kafka/common/requests/RequestAndSize;";
  private static final String RESPOND =
      "buildResponseSend(Lorg/apache/kafka/common/requests/AbstractResponse;)"
          + "Lorg/apache/kafka/common/network/Send;";
  private static final String CLOSE = "close()V";

  private final List<String> targets;
  private int woven;

  private Weaver(ClassWriter writer, List<String> targets) {
    super(Opcodes.ASM9, writer);
    this.targets = targets;
  }

  /** Gives null unless the class has all the methods that are looked for. */
  static byte[] weave(String name, byte[] bytes) {
    ClassReader reader = new ClassReader(bytes);
    ClassWriter writer = new ClassWriter(reader, ClassWriter.COMPUTE_MAXS);
    Weaver weaver =
        new Weaver(writer, name.equals(CONTEXT) ? List.of(PARSE, RESPOND) : List.of(CLOSE));
    reader.accept(weaver, 0);
    return weaver.woven == weaver.targets.size() ? writer.toByteArray() : null;
  }

  @Override
  public MethodVisitor visitMethod(
      int access, String name, String descriptor, String signature, String[] exceptions) {
    MethodVisitor method = super.visitMethod(access, name, descriptor, signature, exceptions);
    String target = name.concat(descriptor);
    if (!targets.contains(target) || (access & (Opcodes.ACC_STATIC | Opcodes.ACC_ABSTRACT)) != 0) {
      return method;
    }
    woven++;
    return new Calls(method, target);
  }

  private static final class Calls extends MethodVisitor {
    private final String target;

    Calls(MethodVisitor method, String target) {
      super(Opcodes.ASM9, method);
      this.target = target;
    }

    @Override
    public void visitCode() {
      super.visitCode();
      if (target.equals(RESPOND)) {
        visitVarInsn(Opcodes.ALOAD, 1);
        call("response", 2);
      } else if (target.equals(CLOSE)) {
        call("close", 1);
      }
    }

    @Override
    public void visitInsn(int opcode) {
      if (opcode == Opcodes.ARETURN && target.equals(PARSE)) {
        super.visitInsn(Opcodes.DUP);
        call("request", 2);
      }
      super.visitInsn(opcode);
    }

    /** The last argument is the method's own object. */
    private void call(String hook, int arguments) {
      visitVarInsn(Opcodes.ALOAD, 0);
      String descriptor = "(" + "Ljava/lang/Object;".repeat(arguments) + ")V";
      visitMethodInsn(Opcodes.INVOKESTATIC, "kafkaenforcer/agent/Hooks", hook, descriptor, false);
    }
  }
}
