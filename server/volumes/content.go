package volumes

import (
	"context"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/store/pool"
)

// contentLocked returns what a volume holds. It is blank only if the record says so and the image has been
// seen to be empty; while nobody has looked, it is unknown.
func contentLocked(v *volume) api.Content {
	content := v.record.Load().Content
	switch {
	case content != api.ContentBlank || v.image == imageEmpty:
		return content
	case v.image == imageHasData:
		return api.ContentWritten
	}
	return ""
}

// copiedContent returns the content of a copy. That of a blank disk is blank too, until its image is seen.
func copiedContent(content api.Content) api.Content {
	if content == api.ContentFormatting {
		return api.ContentWritten
	}
	return content
}

// PublishedVolume returns a volume that is granted to node, with its secrets and with that grant alone.
// Any other volume is not found.
func (m *Manager) PublishedVolume(ctx context.Context, node, ref string) (api.Volume, error) {
	v, grant, err := m.findPublished(node, ref)
	if err != nil {
		return api.Volume{}, err
	}
	if v.record.Load().Content == api.ContentBlank {
		// The node acts on the answer, so this waits for the pool where a list would not.
		err = m.run(ctx, v.turn, v.subject(), func(context.Context) error {
			p, err := m.requireReady(v)
			if err != nil {
				return err
			}
			return m.measure(v, p)
		})
	}
	return m.showPublished(ctx, v, grant, err)
}

// SetContent records that node is about to format a block volume granted to it, or to hand it over for
// use. It returns the volume as PublishedVolume does, with the content that now stands.
func (m *Manager) SetContent(ctx context.Context, node, ref string, content api.Content) (api.Volume, error) {
	if content != api.ContentFormatting && content != api.ContentWritten {
		return api.Volume{}, invalid("content", "the content of a volume cannot be set to %.40q; use formatting or written", content)
	}
	v, grant, err := m.findPublished(node, ref)
	if err != nil {
		return api.Volume{}, err
	}
	err = m.run(ctx, v.turn, v.subject(), func(ctx context.Context) error {
		if _, _, err := m.findPublished(node, v.id.String()); err != nil {
			return err
		}
		return m.setContent(ctx, v, grant, content)
	})
	return m.showPublished(ctx, v, grant, err)
}

func (m *Manager) setContent(ctx context.Context, v *volume, grant api.Grant, content api.Content) error {
	p, err := m.requireReady(v)
	if err != nil {
		return err
	}
	r := v.current()
	switch {
	case r.Type != pool.Block:
		return api.Errorf(api.CodePrecondition, "volume %q is a shared folder, and only a disk is formatted", r.Name)
	case r.Content == api.ContentWritten || r.Content == content:
		return m.settle(ctx, v)
	case content == api.ContentFormatting && grant.ReadOnly:
		return api.Errorf(api.CodePrecondition, "volume %q is blank, and %s may only read it; publish it for writing first", r.Name, grant.Who)
	}
	if err := m.measure(v, p); err != nil {
		return err
	}
	m.mu.RLock()
	if contentLocked(v) != api.ContentBlank {
		content = api.ContentWritten
	}
	m.mu.RUnlock()
	r.Content = content
	r.pending |= pendingManifest
	if err := m.commit(v, r); err != nil {
		return err
	}
	if content == api.ContentFormatting {
		m.note(ctx, v.subject(), "volume.formatting", "is being formatted by %s", grant.Who)
	}
	return m.settle(ctx, v)
}

// findPublished gives the same answer for a volume that is not granted as for one that does not exist.
func (m *Manager) findPublished(node, ref string) (*volume, api.Grant, error) {
	name, err := cleanNodeName("node", node)
	if err != nil {
		return nil, api.Grant{}, err
	}
	if v, err := m.find(ref); err == nil {
		if grant, granted := v.record.Load().grantTo(api.NodePrefix + name); granted {
			return v, grant, nil
		}
	}
	return nil, api.Grant{}, api.Errorf(api.CodeNotFound, "no volume %.70q is published to node %q; see its VolumeAttachment", ref, name)
}

func (m *Manager) showPublished(ctx context.Context, v *volume, grant api.Grant, err error) (api.Volume, error) {
	view, err := m.showSecrets(ctx, v, err)
	if err == nil {
		view.Grants = []api.Grant{grant}
	}
	return view, err
}
