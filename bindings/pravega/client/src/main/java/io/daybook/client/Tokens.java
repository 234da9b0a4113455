package io.daybook.client;

import com.google.protobuf.ByteString;
import java.security.SecureRandom;

/** Random names for changes and writers. */
final class Tokens {
    private static final SecureRandom RANDOM = new SecureRandom();

    private Tokens() {
    }

    static ByteString next() {
        byte[] token = new byte[16];
        RANDOM.nextBytes(token);
        return ByteString.copyFrom(token);
    }
}
