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
	saslPlain = "PLAIN"
	// maxGroupNameBytes bounds the name of a consumer group.
	maxGroupNameBytes = 255

	// reading and writing name the values of the parameter write in checks of rights.
	reading, writing = false, true
)

// saslStep says which SASL message a connection may send next.
type saslStep int

const (
	expectHandshake saslStep = iota
	// expectAuthenticate follows a handshake of version 1: the token comes in a SaslAuthenticate request.
	expectAuthenticate
	// expectBareToken follows a handshake of version 0: the token comes after its size, with no request header.
	expectBareToken
	saslDone
)

// allRights are the rights of every caller when Config.Identify is nil.
type allRights struct{}

func (allRights) Has(string, bool) bool      { return true }
func (allRights) Require(string, bool) error { return nil }

// isPreAuth reports whether a client may send this kind of request before it has authenticated.
func isPreAuth(key kmsg.Key) bool {
	return key == kmsg.ApiVersions || key == kmsg.SASLHandshake || key == kmsg.SASLAuthenticate
}

// identify sets the request's rights from the connection's credentials. It fails if the caller is not
// authenticated, unless preAuth says that the request needs no authentication.
func (r *request) identify(preAuth bool) (err error) {
	c := r.connection
	if r.Identify == nil {
		r.rights = allRights{}
		c.authenticated = true
	} else if !preAuth {
		r.rights, err = r.Identify(c.caller)
		c.authenticated = err == nil
	}
	return err
}

func (r *request) saslHandshake(_ context.Context, asked *kmsg.SASLHandshakeRequest) answer {
	c := r.connection
	response := &kmsg.SASLHandshakeResponse{SupportedMechanisms: []string{saslPlain}}
	switch {
	case c.sasl != expectHandshake:
		response.ErrorCode = kerr.IllegalSaslState.Code
	case asked.Mechanism != saslPlain:
		response.ErrorCode = kerr.UnsupportedSaslMechanism.Code
	case asked.Version == 0:
		c.sasl = expectBareToken
	default:
		c.sasl = expectAuthenticate
	}
	return answerWith(response)
}

// authenticate checks a SASL/PLAIN message. Its third field, the password, is a Daybook token. The first two
// fields are user names, and are ignored.
func (r *request) authenticate(message []byte) error {
	fields := strings.SplitN(string(message), "\x00", 3)
	if len(fields) != 3 {
		return fmt.Errorf("%w: PLAIN has three fields", kerr.SaslAuthenticationFailed)
	}
	r.connection.caller.Token = &fields[2]
	r.connection.sasl = saslDone
	if err := r.identify(false); err != nil {
		return fmt.Errorf("%w: %w", kerr.SaslAuthenticationFailed, err)
	}
	return nil
}

func (r *request) saslAuthenticate(_ context.Context, asked *kmsg.SASLAuthenticateRequest) answer {
	response := kmsg.NewPtrSASLAuthenticateResponse()
	var err error = kerr.IllegalSaslState
	if r.connection.sasl == expectAuthenticate {
		err = r.authenticate(asked.SASLAuthBytes)
	}
	response.ErrorCode, response.ErrorMessage = r.codeAndMessage(err, kerr.SaslAuthenticationFailed)
	r.closeAfter = err != nil
	return answerWith(response)
}

// receiveBareToken reads and checks the SASL/PLAIN message that follows a handshake of version 0. Success is
// answered with an empty frame, and failure ends the connection.
func (r *pendingRequest) receiveBareToken(size int) error {
	if size < 0 || size > maxPreAuthBytes {
		return fmt.Errorf("%w: a SASL token of %d bytes", errMalformed, size)
	}
	message := make([]byte, size)
	if err := r.connection.fill(message, stallTimeout); err != nil {
		return err
	}
	r.answer = func(context.Context) (kmsg.Response, error) { return nil, r.connection.send(make([]byte, 4)) }
	return r.authenticate(message)
}

// checkTopic returns an error if the topic's name is invalid, or the caller lacks the right to read or write
// the topic.
func (r *request) checkTopic(name string, write bool) error {
	if err := topic.CheckName(name); err != nil {
		return err
	}
	if err := r.rights.Require(topic.Prefix(name), write); err != nil {
		return fmt.Errorf("%w: %w", kerr.TopicAuthorizationFailed, err)
	}
	return nil
}

// TopicPrefix returns the name on which a caller needs rights to use a topic. The names of the segments of
// the topic's partitions start with the same prefix.
func TopicPrefix(name string) string { return topic.Prefix(name) }

// GroupPrefix returns the name on which a caller needs rights to use a consumer group.
func GroupPrefix(name string) string { return "kafka/groups/" + groupEscapes.Replace(name) + "/" }

// groupEscapes escapes the slashes in a group's name. Rights apply to prefixes, so without it a right on the
// group "a" would also cover the group "a/b".
var groupEscapes = strings.NewReplacer("%", "%25", "/", "%2F")

// checkGroup returns an error if the group's name is invalid, or the caller lacks the right to read or write
// the group.
func (r *request) checkGroup(name string, write bool) *kerr.Error {
	if name == "" || len(name) > maxGroupNameBytes || !utf8.ValidString(name) {
		return kerr.InvalidGroupID
	}
	if r.rights.Require(GroupPrefix(name), write) != nil {
		return kerr.GroupAuthorizationFailed
	}
	return nil
}
