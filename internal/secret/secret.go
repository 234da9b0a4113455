// Package secret reads the text files that may hold tokens, passwords and keys. No error shows their content.
package secret

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxBytes     = 4096
	maxTextBytes = 4 << 20
)

// ReadText returns a text file as UTF-8 without a byte-order mark, however an editor saved it.
func ReadText(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	content, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxTextBytes+1))
	if len(content) > maxTextBytes {
		return nil, fmt.Errorf("%s has over %d bytes, which is too long for such a file", path, maxTextBytes)
	}
	return content, err
}

// Read returns the one line of printable ASCII that a file holds.
func Read(path string) (string, error) {
	content, err := ReadText(path)
	if err != nil {
		return "", err
	}
	line := strings.TrimSpace(string(content))
	if line == "" || len(content) > maxBytes || strings.ContainsFunc(line, func(r rune) bool { return r < ' ' || r > '~' }) {
		return "", fmt.Errorf("%s must hold one line of up to %d printable ASCII characters", path, maxBytes)
	}
	return line, nil
}
