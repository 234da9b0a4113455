package directio

import (
	"github.com/cockroachdb/pebble/v2/vfs"
	"golang.org/x/sys/unix"
)

// bypassCache has no effect where the file system refuses it.
func bypassCache(file vfs.File, bypass bool) {
	flags := 0
	if bypass {
		flags = unix.O_DIRECT
	}
	_, _ = unix.FcntlInt(file.Fd(), unix.F_SETFL, flags)
}

// readAhead takes back Pebble's advice that reads are random.
func readAhead(file vfs.File) { _ = unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_NORMAL) }

// transferMemory lasts as long as the process, and is resident only once used. In huge
// pages, a transfer is one piece for the device and not hundreds.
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
