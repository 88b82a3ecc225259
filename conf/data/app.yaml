# What a Flower app feeds its model. The default under algorithm=flower_app.
_target_: fedpriv.flower.guest.AppData
