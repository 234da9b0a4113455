//go:build !race

package rpc

const wipeReleased = false
