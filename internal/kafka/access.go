package kafka

import (
	"context"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/daybook-storage/daybook/internal/kafka/topic"
)

const (
	plain         = "PLAIN"
	maxGroupBytes = 255

	reading, writing = false, true
)

// saslStep is what a connection may send next.
type saslStep int

const (
	handshake saslStep = iota
	wrappedToken
	// bareToken follows a handshake of version 0, in a frame that is no request.
	bareToken
	authenticated
)

type everything struct{}

func (everything) Has(string, bool) bool      { return true }
func (everything) Require(string, bool) error { return nil }

func isForStrangers(key kmsg.Key) bool {
	return key == kmsg.ApiVersions || key == kmsg.SASLHandshake || key == kmsg.SASLAuthenticate
}

// identify fails for a stranger, unless the request is one that strangers may make.
func (r *request) identify(forStrangers bool) (err error) {
	c := r.connection
	if r.Identify == nil {
		r.rights, c.known = everything{}, true
	} else if !forStrangers {
		r.rights, err = r.Identify(c.caller)
		c.known = err == nil
	}
	return err
}

func (r *request) saslHandshake(_ context.Context, asked *kmsg.SASLHandshakeRequest) answer {
	response, c := &kmsg.SASLHandshakeResponse{SupportedMechanisms: []string{plain}}, r.connection
	switch {
	case c.sasl != handshake:
		response.ErrorCode = kerr.IllegalSaslState.Code
	case asked.Mechanism != plain:
		response.ErrorCode = kerr.UnsupportedSaslMechanism.Code
	case asked.Version == 0:
		c.sasl = bareToken
	default:
		c.sasl = wrappedToken
	}
	return always(response)
}

// authenticate takes PLAIN's three fields, of which the password is a token and the two names are ignored.
func (r *request) authenticate(message []byte) error {
	fields, c := strings.SplitN(string(message), "\x00", 3), r.connection
	if len(fields) != 3 {
		return fmt.Errorf("%w: PLAIN has three fields", kerr.SaslAuthenticationFailed)
	}
	c.caller.Token, c.sasl = &fields[2], authenticated
	if err := r.identify(false); err != nil {
		return fmt.Errorf("%w: %w", kerr.SaslAuthenticationFailed, err)
	}
	return nil
}

func (r *request) saslAuthenticate(_ context.Context, asked *kmsg.SASLAuthenticateRequest) answer {
	response, err := kmsg.NewPtrSASLAuthenticateResponse(), error(kerr.IllegalSaslState)
	if r.connection.sasl == wrappedToken {
		err = r.authenticate(asked.SASLAuthBytes)
	}
	response.ErrorCode, response.ErrorMessage = r.verdict(err, kerr.SaslAuthenticationFailed)
	r.last = err != nil
	return always(response)
}

func (u *unanswered) receiveBareToken(size int) error {
	if size < 0 || size > maxStrangerBytes {
		return fmt.Errorf("%w: a SASL token of %d bytes", errMalformed, size)
	}
	message := make([]byte, size)
	if err := u.connection.fill(message, stallTimeout); err != nil {
		return err
	}
	u.answer = func(context.Context) (kmsg.Response, error) { return nil, u.connection.send(make([]byte, 4)) }
	return u.authenticate(message)
}

func (r *request) checkTopic(name string, write bool) error {
	if err := topic.CheckName(name); err != nil {
		return err
	} else if err := r.rights.Require(topic.Prefix(name), write); err != nil {
		return fmt.Errorf("%w: %w", kerr.TopicAuthorizationFailed, err)
	}
	return nil
}

// TopicPrefix is the name on which a caller needs rights to use a topic. The topic's segments start with it.
func TopicPrefix(name string) string { return topic.Prefix(name) }

// GroupPrefix is the name on which a caller needs rights to use a consumer group.
func GroupPrefix(name string) string { return "kafka/groups/" + groupEscapes.Replace(name) + "/" }

// groupEscapes keeps the rights on one group from covering another.
var groupEscapes = strings.NewReplacer("%", "%25", "/", "%2F")

func (r *request) checkGroup(name string, write bool) *kerr.Error {
	if name == "" || len(name) > maxGroupBytes || !utf8.ValidString(name) {
		return kerr.InvalidGroupID
	} else if r.rights.Require(GroupPrefix(name), write) != nil {
		return kerr.GroupAuthorizationFailed
	}
	return nil
}
