package web

import (
	"fmt"
	"strings"

	"stowage.dev/stowage/api"
)

const replicationsPath, peersPath = "/replications", "/peers"

func (s *Site) replicationList(v *visit) error {
	page, err := s.config.Replication.List(v.ctx, v.paging())
	return show(v, "replications", "Replicas", page, err)
}

func (s *Site) replicationOf(v *visit) (api.Replication, error) {
	return s.config.Replication.Get(v.ctx, v.PathValue("volume"))
}

func groupNames(r api.Replication) string {
	return strings.Join(append([]string{r.Volume}, r.Group...), ", ")
}

// createReplication also changes a replication, if the query names a volume that has one.
func (s *Site) createReplication(v *visit) (*form, error) {
	peer := &field{Name: "peer", Label: "Peer", Kind: selectField}
	for _, known := range s.config.Replication.Peers.All() {
		peer.Choices = append(peer.Choices, choice{known.Name, known.Name})
	}
	f := &form{Title: "Replicate volumes", Submit: "Replicate", Back: replicationsPath}
	if len(peer.Choices) == 0 {
		return refusedForm(f.Title, f.Back, api.Errorf(api.CodePrecondition,
			"there is no peer yet; add the appliance for the replicas under Peers")), nil
	}
	shown, err := s.config.Replication.Get(v.ctx, v.URL.Query().Get("volume"))
	if err != nil {
		shown = api.Replication{Volume: v.URL.Query().Get("volume"), Every: "5m", Keep: api.DefaultReplicaRetention()}
	}
	peer.Values = []string{shown.Peer}
	f.Intro = "The peer keeps a copy of each volume, and receives its changes at an interval. After a restart, a " +
		"replicated volume is served only once its peer has answered."
	f.Fields = []*field{
		{Name: "volumes", Label: "Volumes", Kind: textField, Values: []string{groupNames(shown)}, Example: "db, db-log",
			Hint: "Several are copied at one instant, and promoted together."},
		{Name: "selector", Label: "Or a label selector", Kind: textField, Example: "env=prod",
			Hint: "Each volume that matches, now or later, is replicated by itself."},
		peer,
		{Name: "every", Label: "Interval", Kind: textField, Values: []string{shown.Every}, Hint: "1m or more."},
		{Name: "keep", Label: "Snapshots that the replica keeps", Kind: textField,
			Values: []string{formatRetention(shown.Keep)}, Hint: "Such as: last 3, 24 hourly, 7 daily."},
	}
	f.apply = func(f *form) (notice, error) {
		keep, err := f.retention("keep")
		request := api.CreateReplication{
			Volumes: splitList(f.text("volumes")), Peer: f.text("peer"), Every: f.text("every"), Keep: keep,
		}
		switch {
		case err != nil:
		case f.text("selector") == "":
			_, err = s.config.Replication.Create(v.ctx, request)
		case len(request.Volumes) > 0:
			err = api.Errorf(api.CodeInvalid, "give either volumes or a selector").At("selector")
		default:
			_, err = s.config.Replication.SetRule(v.ctx, request.Peer,
				api.ReplicationRule{Selector: f.text("selector"), Every: request.Every, Keep: keep})
		}
		return noticef("The volumes are replicated to “%s”.", request.Peer), err
	}
	return f, nil
}

func (s *Site) syncReplication(v *visit) (*form, error) {
	r, err := s.replicationOf(v)
	return &form{
		Title: "Replicate " + groupNames(r) + " now", Submit: "Replicate now", Back: replicationsPath,
		Intro: "The replica receives all that has been written so far.",
		apply: func(*form) (notice, error) {
			job, err := s.config.Replication.Sync(v.ctx, r.VolumeID)
			return noticef("A transfer of “%s” has started.", r.Volume).until(job), err
		},
	}, err
}

func (s *Site) deleteReplication(v *visit) (*form, error) {
	r, err := s.replicationOf(v)
	return (&form{
		Title: "Stop replicating " + groupNames(r), Submit: "Stop replicating", Back: replicationsPath,
		Intro: "The replica remains on the peer until you delete it there, and receives no more changes.",
		apply: func(*form) (notice, error) {
			return noticef("Volume “%s” is no longer replicated.", r.Volume),
				s.config.Replication.Delete(v.ctx, r.VolumeID)
		},
	}).confirmed(r.Volume), err
}

func (s *Site) promoteVolume(v *visit) (*form, error) {
	r, err := s.replicationOf(v)
	intro := "The source stops serving, sends its last changes and becomes the replica, so nothing is lost. If the " +
		"source is lost, power it off and force the promotion."
	if r.Role == api.ReplicationSource {
		intro = "Force this to serve the volume without its peer's confirmation. Make sure first that the peer has " +
			"not promoted its replica."
	}
	return (&form{
		Title: "Promote " + groupNames(r), Submit: "Promote", Back: replicationsPath, Intro: intro,
		Fields: []*field{{Name: "force", Label: "Options", Kind: checkboxField, Choices: []choice{
			{"force", "Force: go on without the other appliance, and without its unsent changes"},
		}}},
		apply: func(f *form) (notice, error) {
			request := api.Promote{Force: f.field("force").Has("force")}
			promotion, err := s.config.Replication.Promote(v.ctx, r.VolumeID, request)
			started := noticef("The promotion has started.").until(promotion.Job)
			started.Detail = "Once it has succeeded: " + strings.Join(promotion.Sentences(), " ")
			return started, err
		},
	}).confirmed(r.Volume), err
}

func (s *Site) peerList(v *visit) error {
	page, err := s.config.Replication.Peers.List(v.ctx, v.paging())
	return show(v, "peers", "Peers", page, err)
}

func (s *Site) peerOf(v *visit) (api.Peer, error) {
	return s.config.Replication.Peers.Get(v.ctx, v.PathValue("peer"))
}

func peerFields(shown api.Peer, tokenHint string) []*field {
	bandwidth := ""
	if shown.MaxBandwidth != 0 {
		bandwidth = api.FormatExactSize(shown.MaxBandwidth)
	}
	return []*field{
		{Name: "url", Label: "URL", Kind: textField, Required: true, Values: []string{shown.URL},
			Example: "https://stowage-b:8460"},
		{Name: "token", Label: "Token", Kind: passwordField, Hint: tokenHint},
		{Name: "ca", Label: "The peer's CA", Kind: linesField, Values: []string{shown.CA},
			Hint: "The text of ca.crt in its data directory. Leave it empty if this machine trusts its certificate."},
		{Name: "pool", Label: "The peer's pool", Kind: textField, Values: []string{shown.Pool},
			Hint: "For new replicas. The default is its default pool."},
		{Name: "max_bandwidth", Label: "Bandwidth limit", Kind: textField, Values: []string{bandwidth},
			Example: "20MiB", Hint: "Per second, for all transfers to it together."},
	}
}

func (s *Site) setPeer(v *visit, f *form, name string) (notice, error) {
	request := api.SetPeer{URL: f.text("url"), Token: f.text("token"), CA: f.text("ca"), Pool: f.text("pool")}
	var err error
	if request.MaxBandwidth, err = f.size("max_bandwidth", api.ParseBandwidth); err == nil {
		_, err = s.config.Replication.Peers.Set(v.ctx, name, request)
	}
	return noticef("Peer “%s” answers, and is saved.", name), err
}

func (s *Site) addPeer(v *visit) (*form, error) {
	return &form{
		Title: "Add a peer", Submit: "Add peer", Back: peersPath,
		Intro: "A peer is another appliance, which keeps replicas of this one's volumes.",
		Fields: append([]*field{nameField("b")},
			peerFields(api.Peer{}, "Create it on the peer, with the role replica.")...),
		apply: func(f *form) (notice, error) {
			if _, err := s.config.Replication.Peers.Find(f.text("name")); err == nil {
				return notice{}, api.Errorf(api.CodeAlreadyExists, "that peer exists; edit it instead").At("name")
			}
			return s.setPeer(v, f, f.text("name"))
		},
	}, nil
}

func (s *Site) editPeer(v *visit) (*form, error) {
	peer, err := s.peerOf(v)
	return (&form{
		Title: "Edit " + peer.Name, Submit: "Save", Back: peersPath,
		Fields: peerFields(peer, "Leave it empty to keep the token. A new URL needs it again."),
		apply:  func(f *form) (notice, error) { return s.setPeer(v, f, peer.Name) },
	}).edits(fmt.Sprintf("peer %q", peer.Name)), err
}

func (s *Site) deleteReplicationRule(v *visit) (*form, error) {
	peer, err := s.peerOf(v)
	rules := &field{Name: "selector", Label: "Rule", Kind: selectField}
	for _, rule := range peer.Rules {
		rules.Choices = append(rules.Choices, choice{rule.Selector, rule.Selector})
	}
	return &form{
		Title: "Delete a rule of " + peer.Name, Submit: "Delete rule", Back: peersPath, Fields: []*field{rules},
		Intro: "The volumes that it has matched are still replicated.",
		apply: func(f *form) (notice, error) {
			return noticef("The rule is deleted."),
				s.config.Replication.DeleteRule(v.ctx, peer.Name, f.text("selector"))
		},
	}, err
}

func (s *Site) removePeer(v *visit) (*form, error) {
	peer, err := s.peerOf(v)
	return (&form{
		Title: "Remove " + peer.Name, Submit: "Remove peer", Back: peersPath,
		Intro: "Its token and its rules are forgotten. The replicas on it remain.",
		apply: func(*form) (notice, error) {
			return noticef("Peer “%s” is removed.", peer.Name), s.config.Replication.RemovePeer(v.ctx, peer.Name)
		},
	}).confirmed(peer.Name), err
}
