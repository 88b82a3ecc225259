# A client for each data.site, and one record of each data.user.
_target_: fedpriv.data.Sites
