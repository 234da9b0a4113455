package io.daybook.client;

import java.nio.file.Files;
import java.util.List;
import java.util.regex.MatchResult;
import java.util.regex.Pattern;
import java.util.stream.Collectors;

/** The CA, certificate, tokens and identities that the security page has its reader make. */
public final class Secrets {
    public static final List<String> FLAGS =
        List.of("--tls-ca", "ca.pem", "--tls-cert", "bookie.pem", "--tls-key", "bookie.key", "--identities", "identities.yaml");

    private Secrets() {
    }

    public static List<String> codeBlocks(String page) throws Exception {
        return Pattern.compile("(?s)```\\w+\n(.*?)```").matcher(Files.readString(Processes.ROOT.resolve(page))).results()
            .map((MatchResult block) -> block.group(1)).collect(Collectors.toList());
    }

    public static void make(Processes processes) throws Exception {
        List<String> blocks = codeBlocks("docs/security.md");
        processes.run(List.of("sh", "-ec", blocks.get(0)));
        Files.writeString(processes.dir.resolve("identities.yaml"), blocks.get(1));
    }
}
