package store

import (
	"crypto/rand"
	"os"
	"strings"
	"sync"
)

// BootID identifies this boot of this host. Without /proc it identifies the process, so that any restart counts as a
// reboot.
var BootID = sync.OnceValue(func() string {
	text, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return rand.Text()
	}
	return strings.TrimSpace(string(text))
})
