package main

import (
	"cmp"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"stowage.dev/stowage/api"
)

// retentionRules lists the counts of a retention, by the ends of their flags' names.
var retentionRules = []struct {
	name, keeps string
	count       func(*api.Retention) *int
}{
	{"last", "the `N` newest", func(r *api.Retention) *int { return &r.Last }},
	{"hourly", "the newest of each of `N` hours", func(r *api.Retention) *int { return &r.Hourly }},
	{"daily", "the newest of each of `N` days", func(r *api.Retention) *int { return &r.Daily }},
	{"weekly", "the newest of each of `N` weeks", func(r *api.Retention) *int { return &r.Weekly }},
	{"monthly", "the newest of each of `N` months", func(r *api.Retention) *int { return &r.Monthly }},
}

// addRetentionFlags adds PREFIX-last, PREFIX-hourly and the rest. The copies argument names what they keep, such as
// "snapshots".
func addRetentionFlags(flags *pflag.FlagSet, prefix, copies string, given *api.Retention) {
	for _, rule := range retentionRules {
		flags.IntVar(rule.count(given), prefix+"-"+rule.name, 0, "of each volume's "+copies+", keep "+rule.keeps)
	}
}

// changedRetention returns current with the counts whose flags were given, or nil if none was.
func changedRetention(flags *pflag.FlagSet, prefix string, given, current api.Retention) (changed *api.Retention) {
	for _, rule := range retentionRules {
		if flags.Changed(prefix + "-" + rule.name) {
			*rule.count(&current), changed = *rule.count(&given), &current
		}
	}
	return changed
}

func addScheduleFlags(command *cobra.Command, given *api.ScheduleSettings) {
	flags := command.Flags()
	flags.StringVar(&given.Every, "every", "", "run at this `interval`, such as 15m, 1h or 1d")
	flags.StringVar(&given.Cron, "cron", "", "run at the times of this cron `line`, such as \"30 2 * * *\"")
	flags.StringVar(&given.TimeZone, "time-zone", "",
		"time `zone` for --cron and the --keep periods, such as Europe/Berlin (default for a new schedule: UTC)")
	flags.StringSliceVar(&given.Volumes, "volume", nil, "cover this `volume`; may be repeated")
	flags.StringArrayVar(&given.Selectors, "selector", nil,
		"cover the volumes with the label `KEY=VALUE`, including future ones; may be repeated")
	flags.BoolVar(&given.All, "all", false, "cover every volume, including future ones")
	flags.BoolVar(&given.Together, "together", false, "snapshot all of the volumes at one instant")
	flags.StringVar(&given.BackupTo, "backup-to", "", "copy each new snapshot to this backup `target`")
	addRetentionFlags(flags, "keep", "snapshots", &given.Keep)
	addRetentionFlags(flags, "backup-keep", "backups", &given.BackupKeep)
	flags.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		return pflag.NormalizedName(either(name == "timezone" || name == "tz", "time-zone", name))
	})
	completeFlag(command, "volume", complete(volumeNames))
}

func newScheduleCreate() *cobra.Command {
	var request api.CreateSchedule
	command := clientCommand(&cobra.Command{
		Use: "create NAME", Short: "Create a schedule",
		Long: `Create a schedule.

Give --every or --cron, and at least one of --volume, --selector and --all. The --keep flags have restic's
meanings; without any, the last 24 snapshots are kept. Backups are kept like the snapshots, unless --backup-keep
flags are given.`,
		Example: `  stowage schedule create hourly --every 1h --all --keep-hourly 24 --keep-daily 7
  stowage schedule create nightly --cron @daily --time-zone Europe/Berlin --selector env=prod --backup-to offsite
  stowage schedule create db --every 15m --volume db --volume db-log --together --keep-last 8`,
	}, func(s *session, args []string) error {
		request.Name = args[0]
		return s.showSchedule(s.client.CreateSchedule(s.ctx, request))
	})
	addScheduleFlags(command, &request.ScheduleSettings)
	command.Flags().BoolVar(&request.Paused, "paused", false, "start no runs until it is resumed")
	return command
}

func newScheduleSet() *cobra.Command {
	var given api.ScheduleSettings
	command := clientCommand(&cobra.Command{
		Use: "set NAME", Short: "Change a schedule",
		Long: `Change a schedule. Settings without a flag keep their values.

--volume, --selector and --all together replace what the schedule covers. A count of 0 removes that rule, and
--backup-to "" ends the backups. A new retention applies from the next successful run.`,
		Example:           "  stowage schedule set hourly --keep-daily 14",
		ValidArgsFunction: completeFirst(scheduleNames),
	}, func(s *session, args []string) error {
		current, err := s.client.Schedule(s.ctx, args[0])
		if err != nil {
			return err
		}
		flags := s.command.Flags()
		request := api.UpdateSchedule{
			Every: ifGiven(flags, "every", given.Every), Cron: ifGiven(flags, "cron", given.Cron),
			TimeZone: ifGiven(flags, "time-zone", given.TimeZone), Together: ifGiven(flags, "together", given.Together),
			BackupTo: ifGiven(flags, "backup-to", given.BackupTo),
			Keep:     changedRetention(flags, "keep", given.Keep, current.Keep),
			// Start from the retention that is in force, so that one more rule never expires a backup.
			BackupKeep: changedRetention(flags, "backup-keep", given.BackupKeep,
				cmp.Or(current.BackupKeep, current.Keep)),
		}
		if slices.ContainsFunc([]string{"volume", "selector", "all"}, flags.Changed) {
			request.Volumes, request.All = new(append([]string{}, given.Volumes...)), &given.All
			request.Selectors = new(append([]string{}, given.Selectors...))
		}
		if request == (api.UpdateSchedule{}) {
			return usagef("nothing to change; give a flag, such as --keep-daily 14")
		}
		return s.showSchedule(s.client.UpdateSchedule(s.ctx, current.Name, request))
	})
	addScheduleFlags(command, &given)
	return command
}

// ifGiven returns a pointer to a flag's value, or nil if the flag was not given.
func ifGiven[T any](flags *pflag.FlagSet, name string, value T) *T {
	if !flags.Changed(name) {
		return nil
	}
	return &value
}
