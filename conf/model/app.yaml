# The model that a Flower app makes. The default under algorithm=flower_app.
_target_: fedpriv.flower.guest.AppModel
