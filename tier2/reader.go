package tier2

import (
	"context"
	"errors"
	"fmt"
	"io"
)

// Read-ahead starts small, so that a caller that seeks wastes little, and doubles with each read that follows on.
const (
	minReadAhead = 64 << 10
	maxReadAhead = 8 << 20
)

// Reader reads a segment as a file. After io.EOF it can read on once the segment
// has grown. It needs no closing. Only ReadAt is safe for concurrent use.
type Reader struct {
	client *Client
	ctx    context.Context
	handle Handle
	offset int64
	// ahead is the part of buffer that has been fetched and not yet read. It starts at offset.
	ahead, buffer []byte
	// readAhead is the size of the next fetch.
	readAhead int
}

// NewReader returns a Reader at offset 0 that works until ctx ends.
func (c *Client) NewReader(ctx context.Context, handle Handle) *Reader {
	return &Reader{client: c, ctx: ctx, handle: handle, readAhead: minReadAhead}
}

// ReadAt implements io.ReaderAt.
func (r *Reader) ReadAt(p []byte, offset int64) (int, error) {
	n, err := r.client.Read(r.ctx, r.handle, offset, p)
	if (err == nil && n < len(p)) || errors.Is(err, ErrOutOfRange) {
		err = io.EOF
	}
	return n, err
}

// Read implements io.Reader.
func (r *Reader) Read(p []byte) (int, error) {
	if len(r.ahead) == 0 && len(p) > 0 {
		size := max(r.readAhead, min(len(p), maxReadAhead))
		if len(r.buffer) < size {
			r.buffer = make([]byte, size)
		}
		n, err := r.ReadAt(r.buffer[:size], r.offset)
		if n == 0 {
			return 0, err
		}
		r.ahead = r.buffer[:n]
		r.readAhead = min(2*size, maxReadAhead)
	}
	n := copy(p, r.ahead)
	r.ahead = r.ahead[n:]
	r.offset += int64(n)
	return n, nil
}

// Seek implements io.Seeker.
func (r *Reader) Seek(offset int64, whence int) (int64, error) {
	switch whence {
	case io.SeekStart:
	case io.SeekCurrent:
		offset += r.offset
	case io.SeekEnd:
		info, err := r.client.info(r.ctx, r.handle.Name, r.handle.Incarnation)
		if err != nil {
			return r.offset, err
		}
		offset += info.Length
	default:
		return r.offset, &Error{Kind: ErrInvalidArgument, Segment: r.handle.Name, Detail: fmt.Sprintf("unknown whence %d", whence)}
	}
	if offset < 0 {
		return r.offset, &Error{Kind: ErrInvalidArgument, Segment: r.handle.Name, Detail: fmt.Sprintf("cannot seek to %d", offset)}
	}
	if skip := offset - r.offset; skip >= 0 && skip <= int64(len(r.ahead)) {
		r.ahead = r.ahead[skip:]
	} else {
		r.ahead = nil
		r.readAhead = minReadAhead
	}
	r.offset = offset
	return offset, nil
}
