package standby

import (
	"errors"
	"fmt"

	"stowage.dev/stowage/store/filelock"
)

const (
	// An announcement can be lost, so the first few renewals repeat it, and an occasional one after that.
	firstAnnouncements = 5
	announceEvery      = 30
)

// Lost receives an error if this host loses its lock. The address has been dropped by then. Another host may be taking
// over, so the process must exit without writing anything more, and without calling [Host.Leave].
func (h *Host) Lost() <-chan error { return h.lost }

// Activate brings the floating address up, and keeps it up for as long as the lock can be confirmed.
func (h *Host) Activate() error {
	if err := h.lease.Renew(); err != nil {
		return fmt.Errorf("confirming the lock on %s: %w", h.config.LockPath, err)
	}
	h.addressMu.Lock()
	defer h.addressMu.Unlock()
	h.hasAddress = true
	return h.renewAddressLocked()
}

// keepLease confirms the lock and renews the address. It returns false once the lock is lost. While the filesystem
// does not answer, it blocks, and the address expires by itself.
func (h *Host) keepLease() bool {
	if err := h.lease.Renew(); err != nil && !filelock.IsInconclusive(err) {
		h.cancel()
		err = fmt.Errorf("this host no longer holds the lock on %s (%w), so another may take over; "+
			"it has dropped the floating address, and stops", h.config.LockPath, err)
		h.lost <- errors.Join(err, h.dropAddress())
		return false
	}
	h.addressMu.Lock()
	defer h.addressMu.Unlock()
	if h.hasAddress {
		h.setAddressErr(h.renewAddressLocked())
	}
	return true
}

func (h *Host) renewAddressLocked() error {
	// The answer to a slow confirmation may be out of date. The address may also have expired meanwhile, and is then
	// announced again.
	if !h.lease.Valid() {
		h.renewals = 0
		return nil
	}
	if err := h.config.Address.Renew(); err != nil {
		h.renewals = 0
		return fmt.Errorf("the floating address %s cannot be added: %w", h.config.Address, err)
	}
	if h.renewals < firstAnnouncements || h.renewals%announceEvery == 0 {
		if err := h.config.Address.Announce(); err != nil {
			return fmt.Errorf("the floating address %s cannot be announced: %w", h.config.Address, err)
		}
	}
	h.renewals++
	return nil
}

func (h *Host) dropAddress() error {
	h.addressMu.Lock()
	defer h.addressMu.Unlock()
	if !h.hasAddress {
		return nil
	}
	h.hasAddress = false
	if err := h.config.Address.Drop(); err != nil {
		return fmt.Errorf("the floating address %s cannot be removed: %w", h.config.Address, err)
	}
	return nil
}
