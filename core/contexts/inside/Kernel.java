// Runs in a sandbox, and keeps a Java context's state in the JDK's own JShell. protocol.h gives the protocol.
import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.*;
import java.lang.reflect.Proxy;
import java.nio.file.*;
import java.util.*;
import jdk.jshell.*;

public class Kernel {
    static final int PIECE = 3900, INTERRUPTED = 130;
    static final String[] PACKAGES = {"io", "math", "net", "nio.file", "time", "util", "util.concurrent",
                                      "util.function", "util.regex", "util.stream"};

    // Taken now, since a cell may replace System's streams.
    static final InputStream requests = System.in;
    static final OutputStream[] streams = {new FileOutputStream(FileDescriptor.out),
                                           new FileOutputStream(FileDescriptor.err)};
    static final JShell shell = JShell.builder().executionEngine("local").build();
    static String mark = "";
    static volatile boolean interrupted;

    /** Ends a cell. */
    static class Failure extends Exception {
        final String name, traceback;

        Failure(String name, String value, String traceback) {
            super(value);
            this.name = name;
            this.traceback = traceback;
        }
    }

    static void say(int stream, String text) throws IOException {
        streams[stream].write((mark + text + "\n").getBytes(UTF_8));
    }

    static String quote(String text) {
        StringBuilder json = new StringBuilder("\"");
        for (char c : text.toCharArray()) {
            if (c < ' ' || c > '~' || c == '"' || c == '\\')
                json.append("\\u").append(Integer.toHexString(0x10000 | c), 1, 5);
            else
                json.append(c);
        }
        return json.append('"').toString();
    }

    static void flush() {
        System.out.flush();
        System.err.flush();
    }

    /** The formats are names and texts in turn. */
    static void send(String kind, String... formats) throws IOException {
        flush();
        say(0, "{" + kind);
        for (int i = 0; i < formats.length; i += 2) {
            String text = quote(formats[i + 1]);
            for (int at = 0; at < text.length(); at += PIECE)
                say(0, "+" + text.substring(at, Math.min(at + PIECE, text.length())));
            say(0, "=" + formats[i]);
        }
        say(0, "}");
    }

    static String field() throws IOException {
        int size = 0;
        for (int digit = requests.read(); digit != '\n'; digit = requests.read()) {
            if (digit < 0)
                System.exit(0);
            size = size * 10 + digit - '0';
        }
        return new String(requests.readNBytes(size), UTF_8);
    }

    static Failure describe(JShellException thrown) {
        String name = thrown.getClass().getName();
        String value = Objects.toString(thrown.getMessage(), "");
        if (thrown instanceof EvalException)
            name = ((EvalException)thrown).getExceptionClassName();
        if (thrown instanceof UnresolvedReferenceException) {
            DeclarationSnippet user = ((UnresolvedReferenceException)thrown).getSnippet();
            value = user.name() + " needs " + Arrays.toString(shell.unresolvedDependencies(user).toArray());
        }
        StringBuilder traceback = new StringBuilder(name + ": " + value + "\n");
        for (StackTraceElement frame : thrown.getStackTrace())
            traceback.append("\tat ").append(frame).append('\n');
        return new Failure(name.substring(name.lastIndexOf('.') + 1), value, traceback.toString());
    }

    /** Returns the value of an expression, or null. */
    static String evaluate(String source) throws Failure {
        String value = null;
        for (SnippetEvent event : shell.eval(source)) {
            if (event.causeSnippet() != null)
                continue;
            if (event.exception() != null)
                throw describe(event.exception());
            if (event.status() == Snippet.Status.REJECTED) {
                StringJoiner faults = new StringJoiner("\n");
                shell.diagnostics(event.snippet()).forEach(fault -> faults.add(fault.getMessage(Locale.ROOT)));
                throw new Failure("CompilationError", faults.toString(), source.strip() + "\n" + faults + "\n");
            }
            Snippet.SubKind kind = event.snippet().subKind();
            boolean isExpression = kind == Snippet.SubKind.TEMP_VAR_EXPRESSION_SUBKIND ||
                                   kind == Snippet.SubKind.VAR_VALUE_SUBKIND ||
                                   kind == Snippet.SubKind.OTHER_EXPRESSION_SUBKIND;
            if (isExpression && !"null".equals(event.value()))
                value = event.value();
        }
        return value;
    }

    static void run(String code, String directory) throws Failure, IOException {
        if (!directory.isEmpty() && !Files.isSameFile(Path.of(directory), Path.of(".")))
            throw new Failure("UnsupportedOperationException", "a Java context cannot change its directory", "");
        String value = null;
        while (!interrupted) {
            SourceCodeAnalysis.CompletionInfo next = shell.sourceCodeAnalysis().analyzeCompletion(code);
            if (next.completeness() == SourceCodeAnalysis.Completeness.EMPTY)
                break;
            // What is incomplete is evaluated too, for the compiler's own message.
            boolean isComplete = next.completeness().isComplete();
            value = evaluate(isComplete ? next.source() : code);
            code = isComplete ? next.remaining() : "";
        }
        if (value != null && !value.isEmpty() && !interrupted)
            send("last", "text", value);
    }

    static int runAndReport(String code, String directory) throws IOException {
        try {
            run(code, directory);
        } catch (Failure failure) {
            if (!interrupted) {
                send("error", "name", failure.name, "value", failure.getMessage(), "traceback", failure.traceback);
                return 1;
            }
        }
        if (!interrupted)
            return 0;
        send("error", "name", "InterruptedException", "value", "", "traceback", "");
        return INTERRUPTED;
    }

    /** If what an interrupted cell began does not end in time, the core kills the interpreter, and all that with it. */
    static void awaitLeftovers(Set<Thread> earlier) throws InterruptedException {
        for (Thread thread : Thread.getAllStackTraces().keySet())
            if (!earlier.contains(thread) && !thread.isDaemon())
                thread.join();
    }

    /** A process cannot change its own variables in Java, so a cell's are system properties. */
    static void serve() throws IOException, InterruptedException {
        mark = field();
        String code = field(), directory = field();
        Map<String, String> before = new HashMap<>();
        for (String entry = field(); !entry.isEmpty(); entry = field()) {
            String[] parts = entry.split("=", 2);
            String old = System.setProperty(parts[0], parts[1]);
            if (!before.containsKey(parts[0]))
                before.put(parts[0], old);
        }
        Set<Thread> earlier = Thread.getAllStackTraces().keySet();
        interrupted = false;
        say(0, "<");
        say(1, "<");
        int status = runAndReport(code, directory);
        if (interrupted)
            awaitLeftovers(earlier);
        before.forEach((name, old) -> {
            if (old == null)
                System.clearProperty(name);
            else
                System.setProperty(name, old);
        });
        flush();
        say(0, ">" + status);
        say(1, ">" + status);
    }

    /** By reflection, since the compiler would warn of these classes in the first cell's output. */
    static void catchInterrupts() throws ReflectiveOperationException {
        Class<?> signal = Class.forName("sun.misc.Signal"), handler = Class.forName("sun.misc.SignalHandler");
        Object stop = Proxy.newProxyInstance(Kernel.class.getClassLoader(), new Class<?>[] {handler}, (a, b, c) -> {
            interrupted = true;
            shell.stop();
            return null;
        });
        Object interrupt = signal.getConstructor(String.class).newInstance("INT");
        signal.getMethod("handle", signal, handler).invoke(null, interrupt, stop);
    }

    /** The argument is this program's own file. */
    public static void main(String[] arguments) throws Exception {
        Files.delete(Path.of(arguments[0]));
        Files.delete(Path.of(arguments[0]).getParent());
        System.setIn(InputStream.nullInputStream());
        System.setOut(new PrintStream(streams[0], true, UTF_8));
        System.setErr(new PrintStream(streams[1], true, UTF_8));
        System.getenv().forEach(System.getProperties()::putIfAbsent);
        for (String name : PACKAGES)
            shell.eval("import java." + name + ".*;");
        catchInterrupts();
        for (;;)
            serve();
    }
}
