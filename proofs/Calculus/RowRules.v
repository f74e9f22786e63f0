(** Operations on the last axis: from a function of one row to a printed form. *)
From Halfulp Require Export Calculus.Rows Calculus.Forms.

Definition row (x : tensor) : vector := fun j => x [j].
Definition on_a_row (domain : vector -> Prop) (f : vector -> vector) :=
  Meaning (fun x => domain (row (x O))) (fun x i => f (row (x O)) (hd O i)).

(** The printed terms of [p], on a row of numbers that may themselves be terms. *)
Definition gives_on_a_row (p : tensor_form) (n : nat) (domain : vector -> Prop) (f : vector -> vector) :=
  forall (X : nat -> number) x j, domain x -> (forall j, (j < n)%nat -> is (X j) (x j)) -> (j < n)%nat ->
    is (result_term p (fun _ i => X (hd O i)) [j]) (f x j).
Definition shares_on_a_row (p : tensor_form) n (domain : vector -> Prop) (rule :
  vector -> vector -> vector) :=
  forall (G X : nat -> number) g x j, domain x -> (forall j, (j < n)%nat -> is (G j) (g j)) ->
    (forall j, (j < n)%nat -> is (X j) (x j)) -> (j < n)%nat ->
    is (share_term p 0 (fun i => G (hd O i)) (fun _ i => X (hd O i)) [j]) (rule g x j).

Lemma derivative_on_a_row n (wide domain : vector -> Prop) f rule :
  is_pullback n n wide f rule -> (forall x, domain x -> wide x) ->
  is_derivative [[n]] [n] (on_a_row domain f) (fun _ c x i => rule (row c) (row (x O)) (hd O i)).
Proof.
  intros H Hwide x d c Hx Hd. eapply slope_eq; [|symmetry; apply Rplus_0_l].
  apply (H (fun t => row (x t O)) (row (d O)) (row c)); [auto|]. intros j Hj. apply (Hd O [j]); cbn; auto.
Qed.
