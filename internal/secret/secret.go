// Package secret reads tokens and passwords from files. No error shows their content.
package secret

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxBytes = 4096

// Read returns the one line of printable ASCII that a file holds, however an editor saved it.
func Read(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	content, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxBytes+1))
	if err != nil {
		return "", err
	}
	line := strings.TrimSpace(string(content))
	if line == "" || len(content) > maxBytes || strings.ContainsFunc(line, func(r rune) bool { return r < ' ' || r > '~' }) {
		return "", fmt.Errorf("%s must hold one line of up to %d printable ASCII characters", path, maxBytes)
	}
	return line, nil
}
