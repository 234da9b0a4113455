package failure

import (
	"strings"
	"unicode/utf8"
)

// Limits that segments and logs share.
const (
	MaxNameBytes  = 1024
	MaxTokenBytes = 32
)

// ValidateName checks that the name is UTF-8 without NUL, of 1 to MaxNameBytes bytes.
func (s Subject) ValidateName() error {
	switch name := s.Name; {
	case len(name) > MaxNameBytes:
		s.Name = strings.ToValidUTF8(name[:64], "") + "..."
		return s.Errorf(ErrTooLarge, "the name has %d bytes, and the limit is %d", len(name), MaxNameBytes)
	case name == "" || !utf8.ValidString(name) || strings.ContainsRune(name, 0):
		return s.Errorf(ErrInvalidArgument, "a name is UTF-8 text, not empty and without NUL")
	}
	return nil
}

// ValidateBound checks a listing's prefix or starting point, which may be empty.
func (s Subject) ValidateBound() error {
	if s.Name == "" {
		return nil
	}
	return s.ValidateName()
}

// ValidateToken checks the size of a token or writer id.
func (s Subject) ValidateToken(what string, token []byte) error {
	if len(token) > MaxTokenBytes {
		return s.Errorf(ErrTooLarge, "the %s has %d bytes, and the limit is %d", what, len(token), MaxTokenBytes)
	}
	return nil
}
