From Halfulp Require Import Model.Agreement Printed.Cases.

Example the_model_does_what_the_library_does :
  (length cases, masks_agree rules, first_difference rules cases) = (300, true, None).
Proof. vm_compute. reflexivity. Qed.
