package io.daybook.client;

import com.google.protobuf.ByteString;
import java.security.SecureRandom;

/** Makes the random tokens of changes, and writer ids. By them a server recognises a retry. */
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
