package controller

import (
	"sync"

	"stowage.dev/stowage/api"
)

// nameHandles remembers the volumes that were published by name, as a static PersistentVolume can be.
//
// Every minute the attacher looks for each attached volume's handle in ListVolumes, and publishes the volume again if
// the handle is missing. So ListVolumes must show those names. Nothing is stored: after a restart, the attacher
// publishes such a volume once more, and that call teaches the controller its name again.
type nameHandles struct {
	mu       sync.Mutex // Guards nameByID.
	nameByID map[string]string
}

func newNameHandles() *nameHandles { return &nameHandles{nameByID: map[string]string{}} }

func (n *nameHandles) remember(volumeID, handle string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if handle != volumeID {
		n.nameByID[volumeID] = handle
	}
}

func (n *nameHandles) forget(volumeID string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.nameByID, volumeID)
}

// listedVolume is a volume under one of its handles.
type listedVolume struct {
	api.Volume
	handle string
}

// expand lists each volume under its ID, and also under its name if it is published by that name.
func (n *nameHandles) expand(volumes []api.Volume) []listedVolume {
	n.mu.Lock()
	defer n.mu.Unlock()
	var listed []listedVolume
	for _, volume := range volumes {
		listed = append(listed, listedVolume{volume, volume.ID})
		if name, ok := n.nameByID[volume.ID]; ok && len(publishedNodes(volume)) > 0 {
			listed = append(listed, listedVolume{volume, name})
		}
	}
	return listed
}
