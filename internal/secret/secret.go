// Package secret reads text files that may hold secrets: tokens, passwords, keys and config files. Its errors
// never quote a file's content, so they are safe to log.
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
	// maxLineBytes is the largest file that Read accepts.
	maxLineBytes = 4096
	// maxTextBytes is the largest file that ReadText accepts.
	maxTextBytes = 4 << 20
)

// ReadText returns the content of a text file. If the file starts with a byte-order mark, as some editors
// write it, ReadText drops that and converts UTF-16 to UTF-8.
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

// Read returns the token or password in a file, without surrounding white space. The file must hold exactly
// one line of printable ASCII.
func Read(path string) (string, error) {
	content, err := ReadText(path)
	if err != nil {
		return "", err
	}
	line := strings.TrimSpace(string(content))
	if line == "" || len(content) > maxLineBytes || strings.ContainsFunc(line, func(r rune) bool { return r < ' ' || r > '~' }) {
		return "", fmt.Errorf("%s must hold one line of up to %d printable ASCII characters", path, maxLineBytes)
	}
	return line, nil
}
