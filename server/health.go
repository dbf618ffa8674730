package server

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"stowage.dev/stowage/store/inventory"
)

const (
	// probeTimeout is shorter than the usual timeout of a health check or a scrape.
	probeTimeout = 3 * time.Second
	// maxInventoryStall is how long one write to the inventory may take before the appliance is not ready.
	maxInventoryStall = 15 * time.Second
)

var errStopping = errors.New("the appliance is stopping; repeat the call when it is back")

// dataDirProbe tells whether the data directory is writable. It is safe for concurrent use.
type dataDirProbe struct {
	dir string
	db  *inventory.DB

	mu      sync.Mutex // Guards running.
	running *touch     // Concurrent checks share it, so a frozen filesystem blocks only one thread.
}

// touch is one attempt to change the time stamp of the lock file.
type touch struct {
	done chan struct{}
	err  error
}

func (p *dataDirProbe) touch() *touch {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.running == nil {
		attempt := &touch{done: make(chan struct{})}
		p.running = attempt
		go func() {
			attempt.err = os.Chtimes(filepath.Join(p.dir, lockFile), time.Time{}, time.Now())
			p.mu.Lock()
			defer p.mu.Unlock()
			p.running = nil
			close(attempt.done)
		}()
	}
	return p.running
}

// check returns within probeTimeout. It needs no free space.
func (p *dataDirProbe) check() error {
	const advice = "; changes wait until it does. Check its disk, and whether its filesystem is frozen"
	if stall := p.db.WriteStall(); stall > maxInventoryStall {
		return fmt.Errorf("the data directory %s has not answered a write for %s"+advice, p.dir,
			stall.Round(time.Second))
	}
	attempt := p.touch()
	select {
	case <-attempt.done:
		if attempt.err != nil {
			return fmt.Errorf("the data directory %s cannot be written: %w", p.dir, attempt.err)
		}
		return nil
	case <-time.After(probeTimeout):
		return fmt.Errorf("the data directory %s does not answer writes"+advice, p.dir)
	}
}

// accepting says why the API refuses all calls, or returns nil.
func (a *Appliance) accepting() error {
	if a.stopping.Load() {
		return errStopping
	}
	return nil
}

// ready says why the appliance can't carry out changes, or returns nil. Reads may still work.
func (a *Appliance) ready() error {
	if err := a.accepting(); err != nil {
		return err
	}
	return a.dataDir.check()
}
