# A real table of 442 patients that comes with the install, so no network is needed.
_target_: fedpriv.data.Diabetes
