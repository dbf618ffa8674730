package wire

import (
	"net/netip"
	"slices"
	"sync"
)

const (
	budgetBytes  = 64 << 20  // For all connections together.
	accountBytes = 16 << 20  // For one connection.
	floorBytes   = 192 << 10 // A connection may always hold this much: enough for a small request.
)

// Budget bounds the memory of requests that are arriving or queued, and of replies not yet sent.
// [Workers] bounds that of running requests, so a hung volume holds none of the budget.
//
// Peers that stall can fill the budget, but not stop anyone else: small requests always pass, and so
// does one large request at a time from each address. The zero Budget is ready for use.
type Budget struct {
	mu      sync.Mutex // Guards the rest, and all accounts.
	held    int
	hosts   map[netip.Addr]*host
	waiting []*Account // In order of arrival.
}

type host struct{ held, accounts int }

// Account is one connection's part of a [Budget].
type Account struct {
	budget  *Budget
	address netip.Addr
	host    *host
	granted chan bool

	held, wanted int
	closed       bool
}

// Open returns the account of a new connection from address. The caller must close it.
func (b *Budget) Open(address netip.Addr) *Account {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.hosts == nil {
		b.hosts = map[netip.Addr]*host{}
	}
	h := b.hosts[address]
	if h == nil {
		h = new(host)
		b.hosts[address] = h
	}
	h.accounts++
	return &Account{budget: b, address: address, host: h, granted: make(chan bool, 1)}
}

// TryReserve takes bytes from the budget, if they are available.
func (a *Account) TryReserve(bytes int) bool {
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	return !a.closed && a.takeLocked(bytes)
}

// Reserve waits for bytes, and returns false if the account is closed first. Only the connection's
// reader may call it, and not while it holds a reservation that nobody else will release.
func (a *Account) Reserve(bytes int) bool {
	b := a.budget
	b.mu.Lock()
	if closed := a.closed; closed || a.takeLocked(bytes) {
		b.mu.Unlock()
		return !closed
	}
	a.wanted = bytes
	b.waiting = append(b.waiting, a)
	b.mu.Unlock()
	return <-a.granted
}

// Charge counts bytes that are already in use, even past the budget.
func (a *Account) Charge(bytes int) {
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	a.addLocked(bytes)
}

// Release returns what was reserved or charged. It may follow Close.
func (a *Account) Release(bytes int) {
	if bytes == 0 {
		return
	}
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	a.addLocked(-bytes)
	b.waiting = slices.DeleteFunc(b.waiting, func(waiter *Account) bool {
		if !waiter.takeLocked(waiter.wanted) {
			return false
		}
		waiter.granted <- true
		return true
	})
}

// Close refuses further reservations, and one that waits. It may be called again.
func (a *Account) Close() {
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if a.closed {
		return
	}
	a.closed = true
	if i := slices.Index(b.waiting, a); i >= 0 {
		b.waiting = slices.Delete(b.waiting, i, i+1)
		a.granted <- false
	}
	if a.host.accounts--; a.host.accounts == 0 {
		delete(b.hosts, a.address)
	}
}

func (a *Account) takeLocked(bytes int) bool {
	fits := a.held+bytes <= floorBytes || a.host.held == 0 ||
		a.held+bytes <= accountBytes && a.budget.held+bytes <= budgetBytes
	if fits {
		a.addLocked(bytes)
	}
	return fits
}

func (a *Account) addLocked(bytes int) {
	a.held += bytes
	a.host.held += bytes
	a.budget.held += bytes
}
