package directio

import (
	"bytes"
	"os"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// hugePageBytes is the size of a huge page on systems with 4 KiB pages. Others refuse each move, and need none.
	hugePageBytes = 2 << 20
	// A move takes up to a few milliseconds, and keeps the whole huge page resident, its unused parts included. That pays
	// only under bulk work, so in each movePeriod the first unmovedBytes are left where they are.
	movePeriod   = time.Second
	unmovedBytes = 32 << 20
	// moveTries bounds the tries of one page in a period. A try fails while a direct write has pinned a part of the page.
	moveTries = 4
)

// HugePages moves the memory of coming loans into huge pages, because some virtual disks write from small pages at half
// the rate. The zero value is ready for use, and it is safe for concurrent use.
type HugePages struct {
	mu sync.Mutex
	// began is when the present period began, and bytes is how much it has been asked to move.
	began time.Time
	bytes int
	// tries counts by the address of a huge page. A page that was moved has moveTries. It is tried again in the next
	// period, since Go's runtime splits a huge page when it gives a part of it back.
	tries map[uintptr]int
	// areExhausted is set for the rest of the period once the system has had no free huge page. It searches long for one.
	areExhausted bool
}

// areHugePagesOff reports the administrator's setting, which the system does not apply to MADV_COLLAPSE.
var areHugePagesOff = sync.OnceValue(func() bool {
	setting, err := os.ReadFile("/sys/kernel/mm/transparent_hugepage/enabled")
	return err != nil || bytes.Contains(setting, []byte("[never]"))
})

// Prepare moves the huge pages around p, if that is due. It changes no byte and no address. If a move fails, small pages work too.
func (h *HugePages) Prepare(p []byte) {
	if !areHugePagesOff() {
		h.prepare(p, time.Now(), collapse)
	}
}

func collapse(page uintptr) unix.Errno {
	_, _, errno := unix.Syscall(unix.SYS_MADVISE, page, hugePageBytes, unix.MADV_COLLAPSE)
	return errno
}

func (h *HugePages) prepare(p []byte, now time.Time, move func(page uintptr) unix.Errno) {
	for _, page := range h.due(p, now) {
		errno := move(page)
		// EBUSY means that the process's control group is at its memory limit.
		areExhausted := errno == unix.ENOMEM || errno == unix.EBUSY
		h.mu.Lock()
		if errno != unix.EAGAIN {
			h.tries[page] = moveTries
		}
		h.areExhausted = h.areExhausted || areExhausted
		h.mu.Unlock()
		if areExhausted {
			return
		}
	}
}

// due returns the addresses of the huge pages around p that should be tried now.
func (h *HugePages) due(p []byte, now time.Time) (pages []uintptr) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if now.Sub(h.began) >= movePeriod {
		h.began, h.bytes, h.tries, h.areExhausted = now, 0, map[uintptr]int{}, false
	}
	h.bytes += len(p)
	if h.bytes <= unmovedBytes || h.areExhausted || len(p) == 0 {
		return nil
	}
	start := uintptr(unsafe.Pointer(&p[0]))
	for page := start - start%hugePageBytes; page < start+uintptr(len(p)); page += hugePageBytes {
		if h.tries[page] < moveTries {
			h.tries[page]++
			pages = append(pages, page)
		}
	}
	return pages
}
