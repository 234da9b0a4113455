package rpc

import "google.golang.org/grpc/status"

// plainError is a gRPC status that prints without the "rpc error: code = ..." prefix.
type plainError struct{ status *status.Status }

func (e plainError) Error() string              { return e.status.Message() }
func (e plainError) GRPCStatus() *status.Status { return e.status }

// Plain returns a call's error in a form that prints as the server's message alone. It keeps the gRPC status.
func Plain(err error) error {
	if s, ok := status.FromError(err); ok && err != nil {
		return plainError{s}
	}
	return err
}
