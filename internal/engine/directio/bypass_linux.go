package directio

import (
	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/sys/unix"
)

// bypassCache turns direct I/O on or off for an open file. It has no effect if the file system refuses.
func bypassCache(file vfs.File, bypass bool) {
	flags := 0
	if bypass {
		flags = unix.O_DIRECT
	}
	_, _ = unix.FcntlInt(file.Fd(), unix.F_SETFL, flags)
}

// transferMemory allocates page-aligned memory for direct transfers. It is never freed, and becomes resident
// only when used. It asks for huge pages, so that the device sees a transfer as one contiguous piece and not
// as hundreds.
func transferMemory(size int) []byte {
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		panic("out of memory: " + err.Error())
	}
	_ = unix.Madvise(memory, unix.MADV_HUGEPAGE) // small pages work too
	return memory
}

// freeBeyond gives back the space that was reserved past a file's end.
func freeBeyond(file vfs.File, end int64) { _ = unix.Ftruncate(int(file.Fd()), end) }
