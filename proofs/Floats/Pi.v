(** The one transcendental constant that the proofs need. Interval's tactics compute on machine integers,
    which are axiomatized, so this uses its arithmetic on the inductive ones. *)
From Coq Require Import Reals Lra.
From Interval Require Import Basic Float_full Interval Specific_ops Specific_stdz Xreal.

Module F := SpecificFloat StdZRadix2.
Module I := FloatIntervalFull F.

Lemma erf_scale_enclosure :
  (715195264226828036787283732462 / 2 ^ 99 <= 2 / sqrt PI <= 715195264226828036787283732478 / 2 ^ 99)%R.
Proof.
  pose (bits := F.PtoP 100).
  pose proof (I.div_correct bits _ _ _ _ (I.fromZ_correct bits 2)
        (I.sqrt_correct bits _ _ (I.pi_correct bits))) as H.
  set (enclosure := I.div _ _ _) in H. vm_compute in enclosure. cbn in H.
  unfold Xsqrt', Xdiv', StdZRadix2.MtoP in H.
  destruct (is_zero (sqrt PI)); [easy|]. lra.
Qed.
