"""Flags in; tables, the scorecard and pictures out."""

from ch05.show.cli import pick_device, script
from ch05.show.comparison import show_runs
from ch05.show.flags import Flags, given_settings, settings_from
from ch05.show.plots import plot_seeds, save
from ch05.show.report import Report
from ch05.show.terminal import Stepped, quoted
from ch05.show.token_plots import plot_next_token, plot_token_losses
from ch05.show.training_tables import show_results, show_start
