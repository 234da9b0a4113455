//go:build !linux

package rpc

import "net"

// On this system a reader is woken for every byte, and a closed connection is noticed by the call that fails on it.

func setLowWaterMark(net.Conn, int) {}

// UseRenoWithinHost does nothing on this system.
func UseRenoWithinHost(net.Conn) {}

// WithRawCalls returns conn on this system.
func WithRawCalls(conn *net.TCPConn) net.Conn { return conn }

func isClosedByPeer(net.Conn) bool { return false }
