package rpc

import "google.golang.org/grpc/status"

// plainError prints without gRPC's boilerplate.
type plainError struct{ status *status.Status }

func (e plainError) Error() string              { return e.status.Message() }
func (e plainError) GRPCStatus() *status.Status { return e.status }

// Plain keeps the status of a call's error, and has it print as its message alone.
func Plain(err error) error {
	if s, ok := status.FromError(err); ok && err != nil {
		return plainError{s}
	}
	return err
}
