//go:build race

package rpc

// wipeReleased makes a use after Release fail every test that meets it, and not only an unlucky one.
const wipeReleased = true
