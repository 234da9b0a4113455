package failure

import (
	"strings"
	"unicode/utf8"

	"github.com/daybook-storage/daybook/fencing"
	"github.com/daybook-storage/daybook/internal/entry"
	"github.com/daybook-storage/daybook/internal/protocol/placement"
)

// The limits on input, in bytes.
const (
	MaxNameBytes      = 1024
	MaxTokenBytes     = 32
	MaxRecordBytes    = entry.MaxPayload
	MaxAttributeBytes = 64 << 10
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

// ValidateBound checks a listing's prefix or starting point. Unlike a name, that may be empty.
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

// ValidatePlacement checks the quorum and the pool of a new segment or log. Zero values stand for the defaults.
func (s Subject) ValidatePlacement(quorum fencing.Quorum, pool string) error {
	err := placement.ValidatePool(pool)
	if err == nil && quorum != (fencing.Quorum{}) {
		err = quorum.Validate()
	}
	if err != nil {
		return s.Wrap(ErrInvalidArgument, err)
	}
	return nil
}

// ValidateRecord checks the size of a log's record.
func (s Subject) ValidateRecord(data []byte) error {
	if len(data) > MaxRecordBytes {
		return s.Errorf(ErrTooLarge, "a record has %d bytes, and the limit is %d (4 MiB); split it", len(data), MaxRecordBytes)
	}
	return nil
}

// ValidateAttributeKey checks the key of one of a segment's attributes.
func (s Subject) ValidateAttributeKey(key string) error {
	if key == "" || !utf8.ValidString(key) {
		return s.Errorf(ErrInvalidArgument, "an attribute's key is UTF-8 text and not empty, unlike %.200q", key)
	}
	return nil
}

// ValidateAttributes checks all of a segment's attributes together.
func (s Subject) ValidateAttributes(attributes map[string][]byte) error {
	size := 0
	for key, value := range attributes {
		if err := s.ValidateAttributeKey(key); err != nil {
			return err
		}
		size += len(key) + len(value)
	}
	if size > MaxAttributeBytes {
		return s.Errorf(ErrTooLarge, "its attributes would have %d bytes, and the limit is %d", size, MaxAttributeBytes)
	}
	return nil
}
