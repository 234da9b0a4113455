//go:build race

package buffers

// wipeReturned has Put clear a buffer in race builds. Code that uses a buffer after Put then fails
// its test every time, and not only when someone else happens to reuse the buffer.
const wipeReturned = true
