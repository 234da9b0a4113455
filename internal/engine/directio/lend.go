package directio

import (
	"errors"
	"os"
	"slices"
	"unsafe"

	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/sys/unix"
)

// LeastLoanBytes is the size from which Lend saves a copy. It keeps gaps to 3% of a file at worst.
const LeastLoanBytes = 128 << 10

// loan is whole stripes of a caller's memory that wait to be written.
type loan struct {
	// at is how many of the Writer's pending bytes come before the loan in the file.
	at   int
	data []byte
}

// Gap returns how many bytes must come between an offset of a file and p, for Lend to need no copy of p.
// A direct write takes whole sectors of memory, so p must begin as far into one as it will in the file.
func Gap(offset int64, p []byte) int {
	return int((uintptr(unsafe.Pointer(unsafe.SliceData(p))) - uintptr(offset)) % SectorBytes)
}

// Lend is like Write, but p must not change until the next sync or Close has returned. If p has at least LeastLoanBytes
// and needs no Gap, it goes to the disk from where it is, and only its two ends are copied.
//
// What is not copied is whole stripes of the file. A disk may take each piece of memory as a write of its own, so every piece
// should begin at a stripe boundary.
func (w *Writer) Lend(p []byte) error {
	if w.pending != nil && len(p) >= LeastLoanBytes && Gap(int64(len(w.pending)), p) == 0 {
		offset := w.written + int64(len(w.pending)+w.loanBytes)
		head := (stripeBytes - offset%stripeBytes) % stripeBytes
		_, _ = w.Write(p[:head]) // the last Write reports any error
		for p = p[head:]; len(p) >= stripeBytes && w.err == nil; {
			n := min(len(p)/stripeBytes*stripeBytes, w.room())
			w.loans = append(w.loans, loan{at: len(w.pending), data: p[:n]})
			w.loanBytes += n
			p = p[n:]
			if w.room() == 0 {
				w.writeSectors()
			}
		}
	}
	_, err := w.Write(p)
	return err
}

// writeWithLoans writes sectors of the pending bytes, and the loans between them, in one system call.
func (w *Writer) writeWithLoans(sectors []byte) {
	loans := w.loans
	w.loans, w.loanBytes = nil, 0
	if w.err != nil {
		return
	}

	pieces := make([][]byte, 0, 2*len(loans)+1)
	start := 0
	for _, l := range loans {
		pieces = append(pieces, sectors[start:l.at], l.data)
		start = l.at
	}
	// Linux refuses a direct write that begins with an empty piece.
	pieces = slices.DeleteFunc(append(pieces, sectors[start:]), func(piece []byte) bool { return len(piece) == 0 })

	var done int
	done, w.err = writeAround(w.File, pieces)
	w.written += int64(done)
	for _, piece := range pieces {
		skipped := min(done, len(piece))
		done -= skipped
		if skipped < len(piece) {
			w.writeToFile(alignedCopy(piece[skipped:]))
		}
	}
}

// writeAround writes pieces with a system call that goes around the vfs.File. It may write only their first bytes
// without an error, and the caller must then write the rest through the vfs.File.
func writeAround(file vfs.File, pieces [][]byte) (written int, err error) {
	if file.Fd() == vfs.InvalidFd {
		return 0, nil
	}
	written, err = unix.Writev(int(file.Fd()), pieces)
	switch {
	case err == nil:
		return written, nil
	case errors.Is(err, unix.EINTR), errors.Is(err, unix.ENOSPC):
		// The vfs.File tries again after a signal, and frees the ballast when the disk is full.
		return 0, nil
	}
	return 0, os.NewSyscallError("writev", err)
}

// alignedCopy returns a copy of p that a direct write can take.
func alignedCopy(p []byte) []byte {
	memory := make([]byte, len(p)+SectorBytes)
	start := (SectorBytes - Gap(0, memory)) % SectorBytes
	return append(memory[start:start], p...)
}
