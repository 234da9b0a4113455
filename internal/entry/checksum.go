package entry

import (
	"encoding/binary"
	"hash/crc32"
)

// largeBytes is the size from which it costs less to derive a checksum from an entry's own than to read the entry.
const largeBytes = 16 << 10

// UpdateChecksum is crc32.Update with Castagnoli's polynomial, for concatenated entries that have been verified.
// It does not read large entries: a CRC is linear, so that of two parts together follows from the CRCs of the parts.
func UpdateChecksum(sum uint32, entries []byte) uint32 {
	for len(entries) >= largeBytes {
		var e Entry
		if err := e.parse(entries, false); err != nil || len(e.Raw) < largeBytes {
			break
		}
		sum = crc32.Update(sum, castagnoli, e.Raw[:checksumSize])
		sum = JoinChecksums(sum, binary.BigEndian.Uint32(e.Raw), len(e.Raw)-checksumSize)
		entries = entries[len(e.Raw):]
	}
	return crc32.Update(sum, castagnoli, entries)
}

// JoinChecksums returns the CRC of two parts together, from the CRC of each and the length of the second.
func JoinChecksums(first, second uint32, secondBytes int) uint32 {
	return shift(first, secondBytes) ^ second
}

// A CRC is a polynomial over GF(2), modulo Castagnoli's. Its highest bit is the coefficient of x⁰.
const xToThe8 = 1 << (31 - 8)

// byteShifts[k] is the factor that moves a CRC past 2ᵏ bytes.
var byteShifts = func() (factors [32]uint32) {
	factors[0] = xToThe8
	for k := 1; k < len(factors); k++ {
		factors[k] = multiply(factors[k-1], factors[k-1])
	}
	return factors
}()

// shift returns what the bytes that have the CRC sum contribute to the CRC of a text in which n more bytes follow them.
func shift(sum uint32, n int) uint32 {
	for k := 0; n>>k > 0; k++ {
		if n>>k&1 == 1 {
			sum = multiply(sum, byteShifts[k])
		}
	}
	return sum
}

func multiply(a, b uint32) (product uint32) {
	for ; a != 0; a <<= 1 {
		product ^= a >> 31 * b
		b = b>>1 ^ b&1*crc32.Castagnoli // b times x
	}
	return product
}
