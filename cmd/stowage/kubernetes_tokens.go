package main

import (
	"cmp"
	"crypto/rand"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"stowage.dev/stowage/api"
)

// maxClusterName leaves space for the rest of a token's name.
const maxClusterName = 32

// clusterFlags holds the flags that describe a cluster's tokens.
type clusterFlags struct {
	tokenLimits
	name    string
	replace bool
}

func (c *clusterFlags) addTo(command *cobra.Command) {
	c.tokenLimits.addTo(command)
	command.Flags().StringVar(&c.name, "cluster", "",
		"the cluster's `name` in those of its tokens (default: the scope's value, or default)")
	command.Flags().BoolVar(&c.replace, "replace", false, "revoke the tokens that the cluster has been given before")
}

// plan returns the request for the cluster's new tokens, whose Name is their common prefix, and the names of the tokens
// that they replace. The prefix ends in a random part, so that the old tokens can stay until the new ones are printed.
func (c *clusterFlags) plan(s *session) (request api.CreateToken, earlier []string, err error) {
	if request, err = c.request(s); err != nil {
		return request, nil, err
	}
	_, value, _ := strings.Cut(api.Fold(c.scope), "=")
	derived := strings.Trim(notInName.ReplaceAllString(value[:min(len(value), maxClusterName)], "-"), "-")
	name, err := api.CleanName("cluster", "cluster", cmp.Or(c.name, derived, "default"))
	if err != nil {
		return request, nil, err
	} else if len(name) > maxClusterName {
		return request, nil, usagef("--cluster %q is too long; use at most %d characters", name, maxClusterName)
	}
	tokens, err := s.tokens()
	if err != nil {
		return request, nil, err
	}
	ofCluster := regexp.MustCompile(`^kubernetes-` + name + `-[a-z2-7]{6}-(node|provisioner)$`)
	for _, token := range tokens {
		if !ofCluster.MatchString(token.Name) {
			continue
		}
		if earlier = append(earlier, token.Name); c.replace && token.Scope != "" && c.scope == "" {
			return request, nil, usagef("cluster %q is scoped to %s; give that --scope again, or revoke its tokens "+
				"first to lift the scope", name, token.Scope)
		}
	}
	if len(earlier) > 0 && !c.replace {
		return request, nil, api.Errorf(api.CodeAlreadyExists, "cluster %q has the tokens %s already; give --replace "+
			"to revoke them and print new values, or --cluster NAME to connect another cluster",
			name, strings.Join(earlier, " and "))
	}
	request.Name = "kubernetes-" + name + "-" + strings.ToLower(rand.Text()[:6]) + "-"
	return request, earlier, nil
}
