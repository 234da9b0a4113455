//go:build race

package buffers

// wipeReturned makes a use after Put fail every test that meets it, and not only an unlucky one.
const wipeReturned = true
