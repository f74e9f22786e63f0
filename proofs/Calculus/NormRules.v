(** The printed recipes and rules of RMS norm and layer norm are the functions and derivatives of
    Calculus/Rows.v, with a weight and a bias where they have them. *)
From Halfulp Require Export Calculus.RowRules.

(** Of the operands x, weight and bias, the first [given]. The weight is otherwise 1, and the bias 0. *)
Definition scaled_and_shifted (given : nat) (domain : vector -> Prop) (f : vector -> vector) :=
  with_defaults given (fun k => match k with 1%nat => 1 | _ => 0 end)
    (Meaning (fun x => domain (row (x O))) (fun x i => f (row (x O)) (hd O i) * x 1%nat i + x 2%nat i)).

Lemma derivative_of_a_norm n domain f rule : is_pullback n n domain f rule ->
  is_derivative [[n]; [n]; [n]] [n]
    (Meaning (fun x => domain (row (x O))) (fun x i => f (row (x O)) (hd O i) * x 1%nat i + x 2%nat i))
    (fun k c x i => match k with
                    | O => rule (fun j => c [j] * x 1%nat [j]) (row (x O)) (hd O i)
                    | 1%nat => c i * f (row (x O)) (hd O i)
                    | _ => c i
                    end).
Proof.
  intros H x d c Hx Hd.
  assert (Hrow : forall k, (k < 3)%nat -> moves n (fun t => row (x t k)) (row (d k))).
  { intros k Hk j Hj. apply (Hd k [j] Hk). destruct k as [|[|[|]]]; cbn; lia. }
  eapply slope_eq; [eapply slope_ext; [|apply slope_plus]|].
  2: apply (pullback_of_a_product (fun t => row (x t O)) (row (d O)) (fun t j => c [j] * x t 1%nat [j])
              (fun j => c [j] * d 1%nat [j]) H Hx); [auto|intros j Hj; apply slope_scale, (Hrow 1%nat); auto].
  2: apply (slope_dot n (row c)), (Hrow 2%nat); auto.
  - intros t. cbv [inner sum_over means dot row hd]. term_by_term n. ring.
  - cbv [paired length]. cbn [sum]. cbv [inner sum_over nth dot row hd]. term_by_term n. ring.
Qed.

Lemma mean_square_scaled n eps x s :
  mean n (fun j => x j * s * (x j * s)) + eps * s * s = s * s * mean_square n eps x.
Proof.
  unfold mean_square, mean.
  rewrite (sum_ext _ _ (fun j => s * s * (x j * x j))), sum_scale by (intros; ring). unfold Rdiv. ring.
Qed.

Lemma mean_scaled n a b k : (forall j, a j = k * b j) -> mean n a = k * mean n b.
Proof. intros H. unfold mean, Rdiv. rewrite (sum_ext n a _ (fun j _ => H j)), sum_scale. ring. Qed.

(** f64 is rescaled so that no square overflows. Any positive scale will do. *)
Ltac forget_the_scale scale :=
  match goal with |- context [where_ ?p ?a ?b] =>
    lazymatch p with context [where_] => fail | _ => idtac end;
    assert (exists r, is (where_ p a b) r /\ 0 < r) as (scale & ? & ?) by
      (eexists; split; [read|destruct Rlt_dec; [apply Rdiv_lt_0_compat, pow_lt|]; lra]);
    generalize dependent (where_ p a b); intros ?term ?
  end.

Section AnyExtents.
  Variable s : attributes.
  Hypothesis Hs : positive_extents s.
  Notation n := (extent s 0).
  Notation eps := (any_real s).

  Definition has_a_mean_square (x : vector) := 0 < mean_square n eps x.
  Definition has_a_variance (x : vector) := 0 < mean_square n eps (centred n x).
  Definition rms_norm_of given := scaled_and_shifted given has_a_mean_square (rms_norm n eps).
  Definition layer_norm_of given := scaled_and_shifted given has_a_variance (layer_norm n eps).

  Notation on_a_row_is o domain f rule :=
    (gives_on_a_row (unbatched o s) n domain (f n eps) /\
      shares_on_a_row (unbatched o s) n domain (rule n eps)).

  Lemma rms_norm_on_a_row : on_a_row_is Op_rms_norm has_a_mean_square rms_norm rms_norm_rule.
  Proof.
    pose proof (lt_0_INR n (Hs O)). unfold_unbatched. unfold has_a_mean_square.
    split; [intros X x j Hx HX Hj|intros G X g x j Hx HG HX Hj]; unfold_layout;
      forget_the_scale down; pose proof (sqrt_lt_R0 _ Hx);
      assert (0 < down * down * mean_square n eps x) by (now repeat apply Rmult_lt_0_compat);
      read_term; rewrite ?mean_square_scaled; try lra; rewrite sqrt_mult, sqrt_square by nra.
    - unfold rms_norm. field. lra.
    - rewrite (mean_scaled n _ (fun j => g j * x j) down) by (intros; ring). unfold rms_norm_rule, mean, dot.
      field. lra.
  Qed.

  Lemma variance_scaled x room down :
    mean n (fun j => (x j * room - mean n (fun j => x j * room)) * down *
                     ((x j * room - mean n (fun j => x j * room)) * down)) + eps * room * down * room * down =
    room * down * (room * down) * mean_square n eps (centred n x).
  Proof.
    rewrite (mean_scaled n (fun j => x j * room) x room) by (intros; ring).
    rewrite (mean_scaled n _ (fun j => centred n x j * centred n x j) (room * down * (room * down)))
      by (intros; unfold centred; ring).
    unfold mean_square. ring.
  Qed.

  Lemma layer_norm_on_a_row : on_a_row_is Op_layer_norm has_a_variance layer_norm layer_norm_rule.
  Proof.
    pose proof (lt_0_INR n (Hs O)). unfold_unbatched. unfold has_a_variance.
    split; [intros X x j Hx HX Hj|intros G X g x j Hx HG HX Hj]; unfold_layout;
      forget_the_scale room; forget_the_scale down; pose proof (sqrt_lt_R0 _ Hx);
      assert (Hscale : 0 < room * down) by (now apply Rmult_lt_0_compat);
      assert (0 < room * down * (room * down)) by (now apply Rmult_lt_0_compat);
      read_term; rewrite variance_scaled; try (now apply Rmult_lt_0_compat);
      rewrite sqrt_mult, sqrt_square, (mean_scaled n (fun j => x j * room) x room) by (intros; lra).
    - unfold layer_norm, rms_norm. unfold centred at 2. field. lra.
    - change (fun j => g j) with g.
      rewrite (mean_scaled n (fun j => (g j - _) * _) (fun j => centred n g j * centred n x j) (room * down))
        by (intros; unfold centred; ring).
      unfold layer_norm_rule, rms_norm_rule. cbv zeta. set (d := mean_square n eps (centred n x)) in *.
      change (mean n (fun j => centred n g j * centred n x j)) with
        (dot n (centred n g) (centred n x) / INR n).
      generalize (dot n (centred n g) (centred n x)). intros along. unfold centred.
      rewrite <- (sqrt_sqrt d) at 5 by lra. field. lra.
  Qed.

  (** The narrower dtypes need no rescaling. *)
  Lemma narrow_rms_norm_on_a_row : on_a_row_is Op_narrow_rms_norm has_a_mean_square rms_norm rms_norm_rule.
  Proof.
    pose proof (lt_0_INR n (Hs O)). unfold_unbatched. unfold has_a_mean_square.
    split; [intros X x j Hx HX Hj|intros G X g x j Hx HG HX Hj]; unfold_layout; pose proof (sqrt_lt_R0 _ Hx);
      read_term; fold (mean_square n eps x); try lra.
    - reflexivity.
    - unfold rms_norm_rule, mean, dot. field. lra.
  Qed.

  Lemma narrow_layer_norm_on_a_row :
    on_a_row_is Op_narrow_layer_norm has_a_variance layer_norm layer_norm_rule.
  Proof.
    pose proof (lt_0_INR n (Hs O)). unfold_unbatched. unfold has_a_variance.
    split; [intros X x j Hx HX Hj|intros G X g x j Hx HG HX Hj]; unfold_layout; pose proof (sqrt_lt_R0 _ Hx);
      read_term; try exact Hx; [reflexivity|].
    set (d := mean_square n eps (centred n x)) in *.
    change (/ sqrt d * (centred n g j - centred n x j * / sqrt d *
      (dot n (centred n g) (centred n x) / INR n * / sqrt d)) =
            / sqrt d * (centred n g j - centred n x j * dot n (centred n g) (centred n x) / (INR n * d))).
    rewrite <- (sqrt_sqrt d) at 5 by lra. field. lra.
  Qed.

  Ltac unfold_terms H :=
    cbv [gives_on_a_row shares_on_a_row unbatched tensor_forms hd] in H;
    let T := type of H in let T := layout_of T in change T in H.

  (** From the terms of a norm alone, those of a form that lacks only the operands [more]. *)
  Ltac with_weights Hpullback Hterms more :=
    let Hgives := fresh in let Hshares := fresh in
    destruct Hterms as [Hgives Hshares]; unfold_terms Hgives; unfold_terms Hshares; unfold_unbatched;
    lazymatch goal with |- implements ?p _ =>
      eapply implements_by_rule;
      [ apply (defaults_keep_the_derivative (operand_shapes p) more), derivative_of_a_norm, Hpullback
      | intros ?x ?Hx | intros ?g ?x ?Hx; each_operand ]
    end;
    each_element; cbv [means rms_norm_of layer_norm_of scaled_and_shifted with_defaults]; unfold_layout;
    lazymatch goal with
    | x : nat -> tensor, Hx : allowed _ _, Hj : (?j < n)%nat |- _ =>
        let X := constr:(fun j => exactly (x O [j])) in
        specialize (Hgives X (row (x O)) j Hx (fun _ _ => is_exactly _) Hj); cbv beta in Hgives;
        lazymatch goal with
        | g : tensor |- is _ (?rule (fun j => @?weighted j) _ _) =>
            let by_the_rule G :=
              refine (Hshares G X weighted _ j Hx _ (fun _ _ => is_exactly _) Hj); intros; read_term; ring in
            first [ by_the_rule (fun j => exactly (g [j]))
                  | by_the_rule (fun j => mul_ (exactly (g [j])) (exactly (x 1%nat [j]))) ]
        | _ => read_term; ring
        end
    end.

  Ltac with_any_batch Hpullback Hterms :=
    lazymatch goal with |- each_form ?o _ (over_batches _ _ _ (?of_operands ?given)) =>
      let more := eval cbv [skipn] in (skipn given [[n]; [n]; [n]]) in
      assert (H : implements (unbatched o s) (of_operands given)) by with_weights Hpullback Hterms more;
      each_batched_form H
    end.
  Notation is_a_norm o f := (each_form o s (over_batches o s 1 f)).

  Theorem the_rules_of_rms_norm_are_its_derivative :
    (is_a_norm Op_rms_norm (rms_norm_of 1) /\ is_a_norm Op_rms_norm_with_weight (rms_norm_of 2)) /\
    (is_a_norm Op_narrow_rms_norm (rms_norm_of 1) /\
      is_a_norm Op_narrow_rms_norm_with_weight (rms_norm_of 2)).
  Proof.
    split; split.
    1-2: with_any_batch (rms_norm_pullback n eps) rms_norm_on_a_row.
    all: with_any_batch (rms_norm_pullback n eps) narrow_rms_norm_on_a_row.
  Qed.

  Theorem the_rules_of_layer_norm_are_its_derivative :
    (is_a_norm Op_layer_norm (layer_norm_of 1) /\ is_a_norm Op_layer_norm_with_weight (layer_norm_of 2) /\
     is_a_norm Op_layer_norm_with_weight_and_bias (layer_norm_of 3)) /\
    (is_a_norm Op_narrow_layer_norm (layer_norm_of 1) /\
     is_a_norm Op_narrow_layer_norm_with_weight (layer_norm_of 2) /\
     is_a_norm Op_narrow_layer_norm_with_weight_and_bias (layer_norm_of 3)).
  Proof.
    split; (split; [|split]).
    1-3: with_any_batch (layer_norm_pullback n eps (Hs O)) layer_norm_on_a_row.
    all: with_any_batch (layer_norm_pullback n eps (Hs O)) narrow_layer_norm_on_a_row.
  Qed.
End AnyExtents.
