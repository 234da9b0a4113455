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
	// hugePageBytes holds where pages have 4 KiB. With larger ones the system refuses each move, and none is needed.
	hugePageBytes = 2 << 20
	// A move takes up to a few milliseconds, and keeps the whole huge page resident, its unused parts included. That pays
	// only under bulk work, so in each movePeriod the first unmovedBytes are left where they are.
	movePeriod   = time.Second
	unmovedBytes = 32 << 20
)

// hugePages moves memory into huge pages. It is safe for concurrent use.
type hugePages struct {
	mu sync.Mutex
	// began is when the present period began, and bytes is how much it has been asked to move.
	began time.Time
	bytes int
	// tried has the addresses of the huge pages that need no further try in this period. In the next they may, since
	// Go's runtime splits a huge page when it gives a part of it back.
	tried map[uintptr]bool
}

var processPages hugePages

// areHugePagesOff reports the administrator's setting, which the system does not apply to MADV_COLLAPSE.
var areHugePagesOff = sync.OnceValue(func() bool {
	setting, err := os.ReadFile("/sys/kernel/mm/transparent_hugepage/enabled")
	return err != nil || bytes.Contains(setting, []byte("[never]"))
})

// PrepareLoan has the memory of a coming loan moved into huge pages, which changes none of its bytes or addresses.
// Some virtual disks write from small pages at half the rate.
func PrepareLoan(p []byte) {
	if areHugePagesOff() {
		return
	}
	for _, page := range processPages.due(p, time.Now()) {
		// After another error the memory is left as it is, since small pages work too.
		if _, _, errno := unix.Syscall(unix.SYS_MADVISE, page, hugePageBytes, unix.MADV_COLLAPSE); errno == unix.EAGAIN {
			processPages.retry(page)
		}
	}
}

// due returns the addresses of the huge pages around p that should be moved now.
func (h *hugePages) due(p []byte, now time.Time) (pages []uintptr) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if now.Sub(h.began) >= movePeriod {
		h.began, h.bytes, h.tried = now, 0, map[uintptr]bool{}
	}
	if h.bytes += len(p); h.bytes <= unmovedBytes {
		return nil
	}
	start := uintptr(unsafe.Pointer(&p[0]))
	for page := start - start%hugePageBytes; page < start+uintptr(len(p)); page += hugePageBytes {
		if !h.tried[page] {
			h.tried[page] = true
			pages = append(pages, page)
		}
	}
	return pages
}

// retry is for a page that could not be moved just now, as when the disk is reading a part of it.
func (h *hugePages) retry(page uintptr) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.tried, page)
}
