package replicate

import (
	"context"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/replicate/peers"
)

// SetRule replicates each volume that matches a selector and is not replicated yet, now and later.
func (s *Service) SetRule(ctx context.Context, peer string, rule api.ReplicationRule) (api.Peer, error) {
	selector, err := api.ParseSelector("selector", rule.Selector)
	if err != nil {
		return api.Peer{}, err
	}
	every, keep, err := cleanPolicy(rule.Every, rule.Keep)
	if err != nil {
		return api.Peer{}, err
	}
	rule = api.ReplicationRule{Selector: selector.String(), Every: formatEvery(every), Keep: keep}
	view, err := s.Peers.SetRule(ctx, peer, rule.Selector, &rule)
	if err == nil {
		s.applyRules(ctx)
	}
	return view, err
}

// DeleteRule removes a rule. The volumes that it has matched are still replicated.
func (s *Service) DeleteRule(ctx context.Context, peer, typed string) error {
	selector, err := api.ParseSelector("selector", typed)
	if err == nil {
		_, err = s.Peers.SetRule(ctx, peer, selector.String(), nil)
	}
	return err
}

type rule struct {
	api.ReplicationRule
	peer     *peers.Peer
	selector api.Selector
}

// rules returns the rules of all peers. Where several match, the first applies.
func (s *Service) rules() (all []rule) {
	for _, peer := range s.Peers.All() {
		for _, stored := range peer.Rules {
			selector, _ := api.ParseSelector("", stored.Selector) // A damaged one matches nothing.
			all = append(all, rule{stored, peer, selector})
		}
	}
	return all
}

func firstMatch(rules []rule, v *catalog.Volume) (*peers.Peer, api.ReplicationRule) {
	for _, r := range rules {
		if r.selector.Matches(v.Record().Labels) {
			return r.peer, r.ReplicationRule
		}
	}
	return nil, api.ReplicationRule{}
}

func (s *Service) ruleFor(v *catalog.Volume) (*peers.Peer, api.ReplicationRule) {
	return firstMatch(s.rules(), v)
}

func (s *Service) applyRules(ctx context.Context) {
	rules := s.rules()
	for _, v := range s.volumes.Catalog.Live() {
		if isReplicated(v) || v.Record().State != api.StateReady || v.Pool.Err() != nil || ctx.Err() != nil {
			continue
		}
		peer, rule := firstMatch(rules, v)
		if peer == nil {
			continue
		}
		request := api.CreateReplication{
			Volumes: []string{v.ID.String()}, Peer: peer.Name, Every: rule.Every, Keep: rule.Keep,
		}
		if _, err := s.Create(ctx, request); err != nil && ctx.Err() == nil {
			s.volumes.Report.Failure(ctx, v.Subject(), "replication.failed", "the rule "+rule.Selector+": "+err.Error())
		}
	}
}
