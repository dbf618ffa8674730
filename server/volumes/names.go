package volumes

import (
	"sync"

	"stowage.dev/stowage/server/pools"
)

// nameLocks has a lock for each name that is being created in a pool. The zero value is ready for use.
type nameLocks struct {
	held sync.Map // From poolAndName to a channel that is closed by the unlock.
}

type poolAndName struct {
	pool *pools.Pool
	name string
}

func (n *nameLocks) lock(p *pools.Pool, name string) (unlock func()) {
	key, unlocked := poolAndName{p, name}, make(chan struct{})
	for {
		other, isHeld := n.held.LoadOrStore(key, unlocked)
		if !isHeld {
			return func() {
				n.held.Delete(key)
				close(unlocked)
			}
		}
		<-other.(chan struct{})
	}
}
