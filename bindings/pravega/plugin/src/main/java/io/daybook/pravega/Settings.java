package io.daybook.pravega;

import io.daybook.client.ClientOptions;
import io.daybook.storage.v1.CreateRequest;
import io.daybook.storage.v1.Quorum;
import io.pravega.common.util.ConfigBuilder;
import io.pravega.common.util.ConfigurationException;
import io.pravega.common.util.Property;
import io.pravega.common.util.TypedProperties;
import java.nio.file.Path;
import java.time.temporal.ChronoUnit;
import java.util.List;
import java.util.Properties;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/** The daybook.* properties of a segment store. Pravega logs every property, so none holds a secret. */
final class Settings {
    private static final String NAMESPACE = "daybook";
    private static final Property<String> SERVERS = Property.named("servers", "127.0.0.1:4181");
    private static final Property<String> PREFIX = Property.named("prefix", "pravega/");
    private static final Property<String> POOL = Property.named("pool", "");
    private static final Property<String> SYSTEM_POOL = Property.named("system.pool", "");
    private static final Property<String> QUORUM = Property.named("quorum", "");
    private static final Property<Integer> PATIENCE = Property.named("patience.seconds", 30);
    private static final Property<String> TLS_CA = Property.named("tls.ca", "");
    private static final Property<String> TLS_CERT = Property.named("tls.cert", "");
    private static final Property<String> TLS_KEY = Property.named("tls.key", "");
    private static final Property<String> TOKEN_FILE = Property.named("token.file", "");
    private static final List<String> KEYS = Stream.of(SERVERS, PREFIX, POOL, SYSTEM_POOL, QUORUM, PATIENCE, TLS_CA, TLS_CERT, TLS_KEY, TOKEN_FILE)
        .map(property -> property.getFullName(NAMESPACE)).collect(Collectors.toList());

    final ClientOptions client;
    /** The prefix of all segments' names. It ends in a slash, so that the prefixes "site1" and "site10" cannot overlap. */
    final String prefix;
    private final String pool;
    private final String systemPool;
    private final Quorum quorum;

    private Settings(TypedProperties properties) {
        client = new ClientOptions(List.of(properties.get(SERVERS).split(","))).patience(properties.getDuration(PATIENCE, ChronoUnit.SECONDS))
            .tls(path(properties.get(TLS_CA))).certificate(path(properties.get(TLS_CERT)), path(properties.get(TLS_KEY)))
            .tokenFile(path(properties.get(TOKEN_FILE)));
        prefix = properties.get(PREFIX).replaceFirst("/?$", "/");
        if (prefix.equals("/")) {
            throw new ConfigurationException("daybook.prefix cannot be empty; give each Pravega cluster a name of its own, such as pravega/");
        }
        pool = properties.get(POOL);
        systemPool = properties.get(SYSTEM_POOL).isEmpty() ? pool : properties.get(SYSTEM_POOL);
        quorum = quorum(properties.get(QUORUM));
    }

    static ConfigBuilder<Settings> builder() {
        return new ConfigBuilder<>(NAMESPACE, Settings::new) {
            /**
             * Refuses unknown daybook.* keys. A misspelt key would otherwise silently turn TLS off, or send chunks to
             * another place.
             */
            @Override
            public ConfigBuilder<Settings> rebase(Properties properties) {
                for (String key : properties.stringPropertyNames()) {
                    // Java takes a file's byte order mark for part of the first key.
                    if (key.matches("(?is)\\W+daybook\\..*")) {
                        throw new ConfigurationException("the property " + key + " has stray characters before it; save the file without a byte order mark");
                    }
                    if (key.matches("(?is)daybook\\..*") && !KEYS.contains(key)) {
                        throw new ConfigurationException("unknown property " + key + "; Daybook has " + String.join(", ", KEYS));
                    }
                }
                return super.rebase(properties);
            }
        };
    }

    /** The pool and quorum for a chunk. Pravega keeps its journals, metadata tables and internal streams under _system. */
    CreateRequest.Builder placement(String chunk) {
        return CreateRequest.newBuilder().setPool(chunk.startsWith("_system/") ? systemPool : pool).setQuorum(quorum);
    }

    private static Path path(String text) {
        return text.isEmpty() ? null : Path.of(text);
    }

    private static Quorum quorum(String text) {
        if (text.isEmpty()) {
            return Quorum.getDefaultInstance();
        }
        Matcher sizes = Pattern.compile("(\\d{1,4}) */ *(\\d{1,4}) */ *(\\d{1,4})").matcher(text);
        if (sizes.matches()) {
            Quorum quorum = Quorum.newBuilder().setEnsemble(Integer.parseInt(sizes.group(1)))
                .setWrite(Integer.parseInt(sizes.group(2))).setAck(Integer.parseInt(sizes.group(3))).build();
            if (quorum.getEnsemble() >= quorum.getWrite() && quorum.getWrite() >= quorum.getAck() && quorum.getAck() > 0) {
                return quorum;
            }
        }
        throw new ConfigurationException("daybook.quorum is ensemble/write/ack, each at least the next and above 0, such as 3/3/2, not \"" + text + "\"");
    }
}
