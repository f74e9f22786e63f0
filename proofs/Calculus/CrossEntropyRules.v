(** The printed recipe of cross_entropy, for logits [m, n] and class indices, is minus the log_softmax at each
    row's class, and its printed rule is the derivative. *)
From Halfulp Require Export Calculus.SoftmaxRules.

(** * One label in each row *)

Lemma label_of_a_row m n i c (label : number) : (i < m)%nat -> (c < n)%nat -> is label (INR c) ->
  points_inside 1 [m; n] label [i; O] /\ labelled 1 [m; n] (Zfloor (val label)) [i; O] = [i; c].
Proof.
  intros Hi Hc [Hdefined E]. unfold points_inside, in_range, is, labelled.
  rewrite E, INR_IZR_INZ, Raux.Zfloor_IZR. destruct (Z.ltb_spec (Z.of_nat c) 0); [lia|]. rewrite Nat2Z.id.
  cbn. repeat split; auto. lia.
Qed.

Lemma is_gathered m n i c (x labels : term) r : (i < m)%nat -> (c < n)%nat ->
  is (labels [i; O]) (INR c) -> is (x [i; c]) r -> is (gather_ 1 [m; n] x labels [i; O]) r.
Proof.
  intros Hi Hc Hlabel [? ?]. unfold gather_. destruct (label_of_a_row m n i c _ Hi Hc Hlabel) as [? ->].
  split; [split|]; assumption.
Qed.

Lemma is_scattered m n i j (class : nat -> nat) (labels updates : term) u : (i < m)%nat ->
  (forall i, (i < m)%nat -> (class i < n)%nat) ->
    (forall i, (i < m)%nat -> is (labels [i; O]) (INR (class i))) ->
  (forall i, (i < m)%nat -> is (updates [i; O]) (u i)) ->
  is (scatter_sum_ 1 [m; n] [m; 1%nat] (fun _ => exactly 0) labels updates [i; j]) (basis (class i) j * u i).
Proof.
  intros Hi Hclass Hlabels Hupdates.
  pose proof (fun i Hi => label_of_a_row m n i _ _ Hi (Hclass i Hi) (Hlabels i Hi)) as H.
  assert (Hrows : forall P : index -> Prop,
    (forall i, (i < m)%nat -> P [i; O]) -> forall i, inside [m; 1%nat] i -> P i).
  { intros P HP k Hk. coordinates. replace j1 with O by lia. auto. }
  split.
  - split; [|split; [exact I|]]; refine (Hrows _ _); intros k Hk; [apply H, Hk|apply Hupdates, Hk].
  - cbn [val scatter_sum_ provided add_ total2 exactly collect_].
    rewrite Rplus_0_l, <- (dot_basis m i (fun i => basis (class i) j * u i) Hi).
    apply sum_ext. intros k Hk. cbn [sum_over sum]. rewrite (proj2 (H k Hk)), (proj2 (Hupdates k Hk)).
    unfold basis. cbn. rewrite (Nat.eqb_sym j). destruct (k =? i)%nat, (class k =? j)%nat; cbn; ring.
Qed.

Section AnyExtents.
  Variable s : attributes.
  Hypothesis Hs : positive_extents s.
  Notation n := (extent s 0).
  Notation m := (extent s 1).

  Section Losses.
    (** The rows that are not ignored. *)
    Variable counts : nat -> bool.

    Definition class (i : nat) : nat := if counts i then Z.to_nat (labels s [i]) else O.
    Definition logits (x : nat -> tensor) (i : nat) : vector := fun j => x O [i; j].
    Definition loss (x : nat -> tensor) (i : nat) : R :=
      if counts i then - log_softmax n (logits x i) (class i) else 0.
    Definition rows_that_count := sum m (fun i => if counts i then 1 else 0).
    Definition classifies (x : nat -> tensor) := forall i, (i < m)%nat ->
      all_finite n (logits x i) /\ (counts i = true -> (0 <= labels s [i] < Z.of_nat n)%Z).

    Definition each_loss := Meaning classifies (fun x i => loss x (hd O i)).
    Definition summed_loss := Meaning classifies (fun x _ => sum m (loss x)).
    Definition mean_loss :=
      Meaning (fun x => classifies x /\ rows_that_count <> 0) (fun x _ => sum m (loss x) / rows_that_count).

    Lemma class_inside x : classifies x -> forall i, (i < m)%nat -> (class i < n)%nat.
    Proof. intros H i [_ Hi]%H. unfold class. destruct (counts i); [lia|apply Hs]. Qed.

    (** [w c i] is the cotangent of row i's loss. *)
    Lemma derivative_of_losses result f (w : tensor -> vector) : (forall x, allowed f x -> classifies x) ->
      (forall c x, inner result c (means f x) = dot m (w c) (loss x)) ->
      is_derivative [[m; n]] result f (fun _ c x at_ => let i := hd O at_ in
        log_softmax_rule n (fun j => basis (class i) j * if counts i then - w c i else 0) (logits x i)
          (hd O (tl at_))).
    Proof.
      intros Hf E x d c Hx%Hf Hd. eapply slope_ext; [intros; symmetry; apply E|].
      eapply slope_eq; [|symmetry; apply Rplus_0_l]. apply slope_sum. intros i Hi.
      eapply slope_ext; [|apply (log_softmax_pullback n (fun t => logits (x t) i) (logits d i)
                                   (fun j => basis (class i) j * if counts i then - w c i else 0) I)].
      - intros t. cbv [dot hd].
        rewrite (sum_ext n _ (fun j =>
          basis (class i) j * if counts i then w c i * - log_softmax n (logits (x t) i) j else 0))
          by (intros; destruct (counts i); ring).
        etransitivity; [apply (dot_basis n _ _ (class_inside _ Hx i Hi))|]. unfold loss.
        destruct (counts i); ring.
      - intros j Hj. apply (Hd O [i; j]); cbn; auto.
    Qed.

    (** The recipe moves a negative label out of range, so that it is refused. *)
    Lemma is_class x i p : classifies x -> (i < m)%nat -> says p (counts i) ->
      let label := where_ p (exactly (IZR (labels s [i]))) (exactly 0) in
      is (where_ (bit_and_ (less_ label (exactly 0)) (greater_equal_ label (exactly (- INR n))))
                 (sub_ label (exactly (INR n))) label) (INR (class i)).
    Proof.
      intros H [_ Hi]%H Hp label. assert (Hlabel : is label (INR (class i))).
      { eapply is_eq; [eapply is_where; [exact Hp|apply is_exactly..]|]. unfold class.
        destruct (counts i); [|easy]. rewrite INR_IZR_INZ. f_equal. lia. }
      clearbody label. destruct Hlabel as [? E]. pose proof (pos_INR (class i)).
      unfold is. cbn. destruct (Rlt_dec (val label) 0); [lra|tauto].
    Qed.
  End Losses.

  Definition every_row (i : nat) := true.
  Definition rows_not_ignored (i : nat) := negb (labels s [i] =? ignored s)%Z.

  Lemma says_not_ignored i :
    says (not_equal_ (exactly (IZR (labels s [i]))) (exactly (IZR (ignored s)))) (rows_not_ignored i).
  Proof.
    split; [now split|]. cbn. unfold rows_not_ignored.
    destruct (Z.eqb_spec (labels s [i]) (ignored s)) as [->|], Req_EM_T as [E%eq_IZR|]; easy.
  Qed.

  Ltac read_counts _ := lazymatch goal with |- says (not_equal_ _ _) _ => apply says_not_ignored end.
  Ltac by_its_class counts Hx :=
    unfold_layout; apply (is_class counts _ _ _ Hx);
      [assumption|first [apply says_not_ignored|apply says_known]].

  Ltac read_the_loss counts x Hx :=
    lazymatch goal with
    | |- is (gather_ _ _ _ _ [?i; _]) _ =>
        lazymatch goal with Hi : (i < m)%nat |- _ =>
          refine (is_gathered m n i (class counts i) _ _ (log_softmax n (logits x i) (class counts i)) Hi
                    (class_inside counts x Hx i Hi) _ _);
          [ by_its_class counts Hx
          | same_term_as_unbatched (log_softmax_gives s Hs (fun j => exactly (x O [i; j])) (logits x i) _
              (proj1 (Hx i Hi)) (fun _ _ => is_exactly _) (class_inside counts x Hx i Hi)) ]
        end
    | _ => read_counts tt
    end.

  Ltac read_the_share counts x Hx :=
    lazymatch goal with
    | Hi : (?i < m)%nat, Hj : (?j < n)%nat |- is ?share (log_softmax_rule _ ?g _ _) =>
        lazymatch share with context [div_ (sum_ _ ?G) _] =>
          assert (HG : forall j, (j < n)%nat -> is (G j) (g j));
          [ intros ? _; eapply is_eq;
            [ eapply (is_scattered m n i _ (class counts));
              [ exact Hi | exact (class_inside counts x Hx) | intros ? ?; by_its_class counts Hx
              | unfold_layout; read_with read_counts; assumption ]
            | reflexivity ]
          | same_term_as_unbatched (log_softmax_shares s Hs G (fun j => exactly (x O [i; j])) g (logits x i) j
              (proj1 (Hx i Hi)) HG (fun _ _ => is_exactly _) Hj) ]
        end
    end.

  Ltac as_losses counts w :=
    apply Forall_one;
    lazymatch goal with |- implements ?p ?f =>
      eapply implements_by_rule;
      [ apply (derivative_of_losses counts (result_shape p) f w);
        [ intros x Hx; apply Hx
        | intros c x; cbv -[sum extent loss rows_that_count Rmult Rinv]; under_all_sums; ring ]
      | intros x Hx | intros g x Hx; each_operand ]
    end;
    each_element;
    lazymatch goal with Hx : allowed _ ?x |- _ =>
      let H := fresh in
      assert (H : classifies counts x) by apply Hx;
      try (assert (rows_that_count counts <> 0) by apply Hx);
      cbv [means each_loss summed_loss mean_loss]; unfold_layout;
      lazymatch goal with
      | |- is _ (log_softmax_rule _ _ _ _) => read_the_share counts x H
      | _ => eapply is_eq; [read_with ltac:(fun _ => read_the_loss counts x H); assumption|]; cbv beta;
             try (apply (f_equal2 Rdiv); [|reflexivity]); try (apply sum_ext; intros ? _);
             unfold loss, every_row;
             try lazymatch goal with |- context [rows_not_ignored ?i] => destruct (rows_not_ignored i) end;
               ring
      end
    end.

  Theorem the_rule_of_cross_entropy_is_its_derivative :
    each_form Op_each_cross_entropy s (fun _ => each_loss every_row) /\
    each_form Op_summed_cross_entropy s (fun _ => summed_loss every_row) /\
    each_form Op_mean_cross_entropy s (fun _ => mean_loss every_row).
  Proof.
    split; [|split].
    - as_losses every_row (fun (c : tensor) (i : nat) => c [i]).
    - as_losses every_row (fun (c : tensor) (_ : nat) => c []).
    - as_losses every_row (fun (c : tensor) (_ : nat) => c [] / rows_that_count every_row).
  Qed.

  Theorem the_rule_of_cross_entropy_with_an_ignored_label_is_its_derivative :
    each_form Op_each_cross_entropy_ignoring s (fun _ => each_loss rows_not_ignored) /\
    each_form Op_summed_cross_entropy_ignoring s (fun _ => summed_loss rows_not_ignored) /\
    each_form Op_mean_cross_entropy_ignoring s (fun _ => mean_loss rows_not_ignored).
  Proof.
    split; [|split].
    - as_losses rows_not_ignored (fun (c : tensor) (i : nat) => c [i]).
    - as_losses rows_not_ignored (fun (c : tensor) (_ : nat) => c []).
    - as_losses rows_not_ignored (fun (c : tensor) (_ : nat) => c [] / rows_that_count rows_not_ignored).
  Qed.
End AnyExtents.
