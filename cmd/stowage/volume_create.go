package main

import (
	"strings"

	"github.com/spf13/cobra"

	"stowage.dev/stowage/api"
)

// volumeFlags holds the flags that create and adopt share.
type volumeFlags struct {
	request       api.CreateVolume
	size          string
	protocols     []string
	allow, labels []string
	rights        api.Grant
}

func (f *volumeFlags) addTo(command *cobra.Command) {
	flags := command.Flags()
	flags.StringVar(&f.size, "size", "", "its `size`, such as 10GiB; a clone or an image brings its own")
	flags.StringVar(&f.request.Pool, "pool", "", "`name` of its pool (default: the default pool)")
	flags.StringSliceVar(&f.allow, "allow", nil, "admit `WHO`: an address, a CIDR or an initiator's IQN; may be repeated")
	flags.StringArrayVar(&f.labels, "label", nil, "`KEY=VALUE` to tag it with; may be repeated")
	flags.BoolVar(&f.request.CHAP, "chap", false, "block: make initiators prove a secret")
	addFileFlags(command, &f.protocols, &f.request.SMBEncrypt, &f.request.InodeLimit)
	addRightsFlags(command, &f.rights)
	addSecretsFlag(command)
	completeFlag(command, "pool", complete(poolNames))
}

func addFileFlags(command *cobra.Command, protocols *[]string, encrypt *bool, inodes *int64) {
	flags := command.Flags()
	flags.StringSliceVar(protocols, "protocols", nil, "file: a `list` of nfs4, nfs3 and smb; a new volume has nfs4")
	flags.BoolVar(encrypt, "smb-encrypt", false, "file: make SMB clients encrypt")
	flags.Int64Var(inodes, "inodes", 0, "file: the `number` of files and folders that it may hold; else it follows from the size")
	suggest(command, "protocols", "nfs4", "nfs4,nfs3", "nfs4,smb", "nfs4,nfs3,smb", "smb")
}

func addRightsFlags(command *cobra.Command, grant *api.Grant) {
	flags := command.Flags()
	flags.BoolVar(&grant.ReadOnly, "read-only", false, "those admitted cannot write")
	flags.BoolVar(&grant.RootSquash, "root-squash", false, "NFS: root on those admitted acts as nobody")
	flags.BoolVar(&grant.AnyPort, "any-port", false, "NFS: admit source ports above 1023, as from behind NAT")
}

// build turns the flags into a request.
func (f *volumeFlags) build(s *session, name string) (request api.CreateVolume, err error) {
	request = f.request
	request.Name, request.Protocols = name, parseProtocols(f.protocols)
	if len(f.allow) == 0 && f.rights != (api.Grant{}) {
		return request, usagef("--read-only, --root-squash and --any-port describe a grant; add --allow WHO")
	}
	for _, who := range f.allow {
		grant := f.rights
		grant.Who = strings.TrimSpace(who)
		request.Grants = append(request.Grants, grant)
	}
	if s.command.Flags().Changed("size") {
		if request.SizeBytes, err = api.ParseSize(f.size); err != nil {
			return request, err
		}
	}
	request.Labels, err = parseLabels(f.labels)
	return request, err
}

func parseProtocols(words []string) []api.Protocol {
	return mapped(words, func(word string) api.Protocol { return api.Protocol(normalWord(word)) })
}

func normalWord(word string) string { return strings.ToLower(strings.TrimSpace(word)) }

func parseLabels(pairs []string) (map[string]string, error) {
	labels := map[string]string{}
	for _, pair := range pairs {
		key, value, ok := strings.Cut(pair, "=")
		if !ok {
			return nil, usagef("%.80q is not a label; write KEY=VALUE", pair)
		}
		labels[key] = value
	}
	return labels, nil
}

func newVolumeCreate() *cobra.Command {
	var (
		shared           volumeFlags
		kind, stripeSize string
		stripes          api.Stripes
	)
	command := clientVerb(&cobra.Command{
		Use: "create NAME", Short: "Make or clone a volume, and print how to connect to it",
		Long: `Make or clone a volume, and print how to connect to it.

A block volume is a disk for one client, over iSCSI. A file volume is a folder that many can share, over NFS
or SMB. A new volume admits nobody but those of --allow. Its secrets are printed to a terminal, and elsewhere
only with --show-secrets.`,
		Example: `  stowage volume create db --type block --size 10GiB --allow 192.0.2.11 --chap
  stowage volume create web --type file --size 50GiB --allow 192.0.2.0/24 --protocols nfs4,smb
  stowage volume create db-test --from db@monday`,
	}, func(s *session, args []string) error {
		request, err := shared.build(s, args[0])
		if err != nil {
			return err
		}
		request.Type = api.VolumeType(normalWord(kind))
		if request.From == "" && (request.Type == "" || request.SizeBytes == 0) {
			return usagef("a new volume needs --type block or --type file, and a --size such as 10GiB")
		}
		if stripeSize != "" {
			if stripes.SizeBytes, err = api.ParseSize(stripeSize); err != nil {
				return err
			}
		}
		if stripes != (api.Stripes{}) {
			request.Stripes = &stripes
		}
		return s.create(request)
	})
	shared.addTo(command)
	flags := command.Flags()
	flags.StringVar(&kind, "type", "", "`type` of volume: block or file")
	flags.StringVar(&shared.request.From, "from", "", "clone `SOURCE`: a VOLUME or a VOLUME@SNAPSHOT")
	flags.IntVar(&stripes.Count, "stripe-count", 0, "Lustre: the `number` of targets that each file spreads over; -1 means all")
	flags.StringVar(&stripeSize, "stripe-size", "", "Lustre: the `size` of a stripe, such as 4MiB")
	suggest(command, "type", string(api.TypeBlock), string(api.TypeFile))
	completeFlag(command, "from", complete(sourceNames))
	return command
}

func newVolumeAdopt() *cobra.Command {
	var shared volumeFlags
	command := clientVerb(&cobra.Command{
		Use: "adopt NAME PATH", Short: "Serve a folder or an image in place, and never delete it",
		Example: `  stowage volume adopt photos /srv/photos --size 2TiB --allow 192.0.2.0/24
  stowage volume adopt old-vm /srv/images/old-vm.raw`,
		ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault),
	}, func(s *session, args []string) error {
		request, err := shared.build(s, args[0])
		if err != nil {
			return err
		}
		if request.AdoptPath, err = s.path(args[1]); err != nil {
			return err
		}
		if request.AdoptPath == "" {
			return usagef("PATH is empty; give a folder or an image on the appliance")
		}
		return s.create(request)
	})
	shared.addTo(command)
	return command
}

// create may be repeated, but says so: a person should not take an old volume for a blank one.
func (s *session) create(request api.CreateVolume) error {
	request.MustBeNew = true
	volume, err := s.client.CreateVolume(s.ctx, request)
	if api.CodeOf(err) == api.CodeAlreadyExists {
		request.MustBeNew = false
		if volume, err = s.client.CreateVolume(s.ctx, request); err == nil {
			s.notef("Volume %q exists already, since %s.", volume.Name, formatTime(volume.CreatedAt))
		}
	}
	if err != nil {
		return err
	}
	if volume, err = s.waitForVolume(volume, "Copying"); err != nil {
		return err
	}
	if s.wantsSecrets() || (s.format == formatTable && isTerminal(s.stdout)) {
		if volume, err = s.client.VolumeWithSecrets(s.ctx, volume.ID); err != nil {
			return err
		}
	}
	return show(s.printer, volume, func() { s.describeVolume(volume, nil) })
}

func (s *session) waitForVolume(volume api.Volume, what string) (api.Volume, error) {
	report, wipe := s.progress(what)
	defer wipe()
	return s.client.WaitForVolume(s.ctx, volume, report)
}
