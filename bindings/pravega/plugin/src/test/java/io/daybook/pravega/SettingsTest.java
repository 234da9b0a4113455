package io.daybook.pravega;

import static io.daybook.pravega.Fixture.settings;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.daybook.client.Secrets;
import io.daybook.storage.v1.Quorum;
import io.pravega.common.util.ConfigurationException;
import java.util.List;
import java.util.stream.Collectors;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class SettingsTest {
    @Test
    void aFileAsTypedWorks() throws Exception {
        Settings settings = settings("daybook.prefix = site1 \r\ndaybook.quorum: 5 / 3 / 2\r\ndaybook.pool=bulk\t\r\ndaybook.tls.ca=\r\nother.key=1");
        assertEquals("site1/", settings.prefix);
        assertEquals(Quorum.newBuilder().setEnsemble(5).setWrite(3).setAck(2).build(), settings.placement("c").getQuorum());
        assertEquals("bulk", settings.placement("_system/containers/c").getPool());
        assertEquals("a/b/", settings("daybook.prefix=a/b/").prefix);
    }

    @ParameterizedTest
    @CsvSource({
        "daybook.tls-ca=ca.pem, unknown property daybook.tls-ca",
        "Daybook.prefix=a, unknown property Daybook.prefix",
        "\ufeffdaybook.prefix=a, byte order mark",
        "\u00ef\u00bb\u00bfdaybook.prefix=a, byte order mark",
        "daybook.prefix=, cannot be empty",
        "daybook.quorum=3, 3/3/2",
        "daybook.quorum=2/3/2, 3/3/2",
        "daybook.quorum=3/3/0, 3/3/2",
        "daybook.patience.seconds=10s, daybook.patience.seconds",
        "daybook.patience.seconds=-1, patience.seconds",
    })
    void mistakesAreNamed(String line, String message) {
        String got = assertThrows(ConfigurationException.class, () -> settings(line)).getMessage();
        assertTrue(got.contains(message), got);
    }

    @Test
    void theManualsSamplesAreGood() throws Exception {
        List<String> samples = Secrets.codeBlocks("docs/pravega.md").stream().filter(block -> block.contains("\ndaybook.")).collect(Collectors.toList());
        assertEquals(3, samples.size());
        for (String sample : samples) {
            assertTrue(settings(sample).prefix.startsWith("pravega/"));
        }
    }
}
