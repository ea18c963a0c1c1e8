package lab;

import java.io.File;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Collections;
import java.util.zip.ZipEntry;
import java.util.zip.ZipFile;

/** Makes a Kafka that works as before, and in which one method has another name. */
public final class Disguise {
  private Disguise() {}

  /** Takes the name, and a folder for the classes that change. */
  public static void main(String[] args) throws IOException {
    for (String jar : System.getProperty("java.class.path").split(File.pathSeparator)) {
      if (Path.of(jar).getFileName().toString().startsWith("kafka")) {
        rename(jar, args[0], Path.of(args[1]));
      }
    }
  }

  private static void rename(String jar, String name, Path out) throws IOException {
    try (ZipFile zip = new ZipFile(jar)) {
      for (ZipEntry entry : Collections.list(zip.entries())) {
        String bytes =
            new String(zip.getInputStream(entry).readAllBytes(), StandardCharsets.ISO_8859_1);
        if (entry.getName().endsWith(".class") && bytes.contains(name)) {
          Path file = out.resolve(entry.getName());
          Files.createDirectories(file.getParent());
          // A name of the same length leaves the class file's offsets as they are.
          String changed = bytes.replace(name, "x" + name.substring(1));
          Files.writeString(file, changed, StandardCharsets.ISO_8859_1);
        }
      }
    }
  }
}
